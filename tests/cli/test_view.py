import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixir_py.cli.styled_text import Blocks, Diff, paint_markdown

texts = st.lists(st.sampled_from("aaaabc"), max_size=30)


@given(texts, texts)
def test_a_diffs_numbers_and_signs_turn_the_old_text_into_the_new(old, new):
    shown = [line.plain for line in Diff(*("".join(f"{x}\n" for x in text) for text in (old, new))).lines(folded=False)]
    rows = [(int(x[1]), x[2], x[3]) for line in shown if (x := re.fullmatch(r" +(\d+) ([-+ ])(\w)", line))]
    assert all((old if sign == "-" else new)[number - 1] == text for number, sign, text in rows)
    removed, added = ({number for number, sign, _ in rows if sign == wanted} for wanted in "-+")
    assert [x for n, x in enumerate(old, 1) if n not in removed] == [x for n, x in enumerate(new, 1) if n not in added]


def test_nothing_in_a_line_is_hidden_unless_the_diff_says_that_it_is_folded():
    diff = Diff("a\n", "a\u200b\x1b[8m\x0c" + " " * 500 + "evil")
    folded, full = ("".join(line.plain for line in diff.lines(folded=x)).replace("\n     ", "") for x in (True, False))
    assert diff.is_long and "more characters" in folded and "a\\u200b\\x1b[8m\\x0c" in folded
    assert "evil  (no line end)" in full


@pytest.mark.slow
def test_a_huge_file_keeps_its_numbers():
    old = "".join(f"{n % 50}\n" for n in range(200_000))
    assert Diff(old, old + "end\n").lines(folded=True)[-1].plain == "  200001 +end"
    assert Diff(old, f"first\n{old}end\n").summary == "+200,002 -200,000"


@given(st.sets(st.integers(0, 60)))
def test_markdown_is_cut_into_the_same_blocks_however_it_arrives(cuts):
    done, last = "One\n\n````\na\n\n```\n\nb\n````\n\n- item\n\n  more\n\n", "The end\n"
    text, blocks, edges = done + last, Blocks(), [0, *sorted(cuts), None]
    given_out = [block for a, b in itertools.pairwise(edges) if (block := blocks.add(text[a:b]))]
    assert ("\n".join(given_out) + "\n", blocks.rest) == (done, last)
    assert all(block.startswith(("One", "````\na", "- item")) for block in given_out)


def test_markdown_loses_no_long_word_of_a_table_and_no_address_of_a_link():
    table = "|" + " a |" * 4 + "\n|" + " - |" * 4 + "\n|" + f" {'x' * 200} |" * 4
    assert paint_markdown(table, colour=False).count("x") == 800
    assert "https://example.com/guide" in paint_markdown("[1]: https://example.com/guide", colour=False)
