"""The promises of docs/guarantees.md, each held against the record of what really happened."""

from .answers import AnAcceptedPromptIsAnswered
from .base import Broken
from .calls import AToolCallRunsAtMostOnce
from .endings import EveryWaitHasAnEnd
from .failures import AFailureStaysInItsSession
from .feeds import AReaderOfATreeMissesNothing, TheFeedGivesEveryEvent
from .messages import AMessageIsReadOnce
from .owed import WhatIsOwedIsDelivered
from .records import ARequestCanBeRebuilt, AResultIsKeptWhole, SpendingIsTheSumOfTheLogs
from .rules import AHandoffLasts, HooksSeeTextFirst, NoChangeOfStateIsLost, RulesFollowTheWork
from .steps import AFinishedStepNeverRunsAgain
from .stored import AcknowledgedMeansStored
from .subscribers import ASubscriberMissesNothing
from .trees import ATreeActsAsOne
from .turns import ASessionIsAlwaysUsable, OneTurnRecordsProgress
from .waits import ATimerFiresOnce, ATroubleIsNoResult, WaitingIsFree

__all__ = ["PROMISES", "Broken"]

PROMISES = (
    AcknowledgedMeansStored,
    OneTurnRecordsProgress,
    ASessionIsAlwaysUsable,
    AToolCallRunsAtMostOnce,
    ASubscriberMissesNothing,
    AFailureStaysInItsSession,
    EveryWaitHasAnEnd,
    WaitingIsFree,
    ATroubleIsNoResult,
    ATreeActsAsOne,
    HooksSeeTextFirst,
    RulesFollowTheWork,
    AnAcceptedPromptIsAnswered,
    AFinishedStepNeverRunsAgain,
    AMessageIsReadOnce,
    WhatIsOwedIsDelivered,
    ATimerFiresOnce,
    AHandoffLasts,
    NoChangeOfStateIsLost,
    TheFeedGivesEveryEvent,
    AReaderOfATreeMissesNothing,
    SpendingIsTheSumOfTheLogs,
    AResultIsKeptWhole,
    ARequestCanBeRebuilt,
)
