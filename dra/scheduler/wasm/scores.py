"""A guest's Score and NormalizeScore."""

from pydantic import StrictInt, TypeAdapter, ValidationError

from dra.scheduler.framework.status import MAX_SCORE, Code
from dra.scheduler.wasm.errors import GuestError
from dra.scheduler.wasm.session import CODES, GuestSession, halves, require_success, status_of

_SCORES = TypeAdapter[dict[str, int] | None](dict[str, StrictInt] | None)
# Once a guest of the Go SDK has listed the nodes, the SDK finds none by name until the next
# `prefilter`, so Score fails. Starting over is safe if no other function has or needs state.
_ONLY_SCORING = {"_initialize", "_start", "enqueue", "prefilter", "prescore", "score"}


def scores_of(session: GuestSession, nodes: list[str]) -> dict[str, int]:
    """By node name. Raises GuestError."""
    scores = _normalized(session, {name: _score(session, name, nodes) for name in nodes})
    for score in scores.values():
        if not 0 <= score <= MAX_SCORE:
            raise GuestError(f"the score {score} is not from 0 to {MAX_SCORE}")
    return scores


def _score(session: GuestSession, name: str, nodes: list[str]) -> int:
    may_have_lost_nodes = session.listed_nodes and session.exports <= _ONLY_SCORING
    call = session.run("score", node_name=name)
    if may_have_lost_nodes and halves(call)[1] == CODES.index(Code.ERROR):
        session.ask("prefilter")
        session.ask("prescore", feasible=nodes)
        call = session.run("score", node_name=name)
    score, number = halves(call)
    require_success(status_of(call, number))
    return score


def _normalized(session: GuestSession, scores: dict[str, int]) -> dict[str, int]:
    call = session.run("normalizescore", scores=scores)
    require_success(status_of(call, call.value))
    try:
        normalized = _SCORES.validate_json(call.results.get("normalized_score_list") or b"null")
    except ValidationError as error:
        raise GuestError("its normalized scores are not a JSON object of whole numbers") from error
    if normalized and normalized.keys() != scores.keys():
        raise GuestError("its normalized scores are not for the nodes that were scored")
    return normalized or scores
