import pytest

from dra.telemetry.ids import trace_id
from tests.scheduler.support import GPU
from tests.telemetry.support import uid_of


@pytest.mark.kubernetes(since="1.34", once=True)
async def test_the_traces_of_members_claims_link_to_one_span_for_the_gang(receiver, cluster):
    await cluster.add_device_class("gpu", driver=GPU)
    await cluster.add_node("n1")
    await cluster.add_slice("n1", GPU, ["d0"])
    await cluster.run_scheduler(tracing=receiver.tracing())
    marks = {"labels": {"dra.internal/gang": "g"}, "annotations": {"dra.internal/gang-size": "2"}}
    claims = [await cluster.add_claim(name, "gpu") for name in "ab"]
    for name, claim in zip("ab", claims, strict=True):
        await cluster.add_pod(name, [claim], **marks)
    await cluster.unschedulable("a", "needs 2")
    await cluster.add_slice("n1", GPU, ["d1"], name="more", pool="more")
    await cluster.wait_for(lambda: sum(span.name == "bind" for span in receiver.spans) == 2)

    [root] = (span for span in receiver.spans if span.name == "gang")
    assert root.tags == {"dra.gang": "g", "k8s.namespace.name": cluster.namespace}
    scheduled = [span for span in receiver.spans if span.name == "schedule"]
    own = [span for span in scheduled if span.raw.trace_id == root.raw.trace_id]
    assert [span.tags["dra.outcome"] for span in own] == ["unschedulable", "selected"]
    assert "needs 2" in own[0].tags["dra.reason"]
    linking = {
        span.raw.trace_id.hex()
        for span in scheduled
        for link in span.raw.links
        if (link.trace_id, link.span_id) == (root.raw.trace_id, root.raw.span_id)
    }
    assert linking == {trace_id(uid_of(claim)) for claim in claims}
