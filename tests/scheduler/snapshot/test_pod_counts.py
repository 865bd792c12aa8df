from dra.api.selectors import LabelSelector
from dra.scheduler.snapshot import pod_counts
from dra.scheduler.snapshot.pod_counts import PodCounts, PodMatcher, requirements
from dra.scheduler.snapshot.snapshot import Snapshot
from tests.scheduler.plugins.rules.bench import NODES, model
from tests.support.documents import pod


def test_a_query_that_was_dropped_is_no_longer_kept_current_and_is_counted_afresh(monkeypatch):
    monkeypatch.setattr(pod_counts, "_MOST_QUERIES", 2)
    snapshot = Snapshot(map(model, NODES))
    counts = PodCounts(snapshot, count_terminating=True)

    def tally(app):
        selector = LabelSelector(match_labels={"app": app})
        return counts.tally(PodMatcher(requirements(selector), frozenset({"default"})))

    kept, dropped = tally("a"), tally("b")
    assert tally("a") is kept
    tally("c")
    for app in "ab":
        snapshot.put(model(pod(app, {"labels": {"app": app}}, {}, nodeName="x")))
    assert (kept.by_node, dropped.by_node) == ({"x": 1}, {})
    assert tally("b").by_node == {"x": 1}
