"""The pixir driver on asyncio, through `pixir_py.aio`."""

from functools import partial

from pixir_py import aio

from . import pixir

BACKEND, PACKAGES, DURABLE = "asyncio", pixir.PACKAGES, "As pixir."

open_driver = partial(pixir.open_driver, api=aio)
