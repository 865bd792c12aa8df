"""Where plugins keep what they work out about one pod."""

from dra.scheduler.snapshot.slots import Slots


class CycleState(Slots):
    """Lives for one attempt, from PreFilter through the binding."""

    def __init__(self, now: float) -> None:
        super().__init__()
        # When the attempt began, in seconds since the epoch. Deciding never reads the clock.
        self.now = now
        # The nodes that passed every filter.
        self.feasible = 0
        # Chosen without scoring if it is feasible. The nominated node, unless a plugin sets it.
        self.preferred_node = ""
        # In a trial of evictions: what is already on its way to being freed counts as free.
        self.after_evictions = False
        # The pod is not being tried: a trial for another pod is putting it on a node.
        self.added_to_trial = False
        # A plugin with no Filter has refused the pod, so no trial can tell what would help.
        self.beyond_trials = False
        # Set in PreScore: the room that is left for other pods decides between the best nodes.
        self.packs = False
        self.skipped_filters: set[str] = set()
        # The plugins that have refused a node in a trial. Their events can open a way, too.
        self.refused_in_trials: set[str] = set()

    def clone(self) -> "CycleState":
        """For a trial. Values with a `clone` method are cloned; the others are shared."""
        twin = CycleState(self.now)
        twin.after_evictions = self.after_evictions
        twin.skipped_filters = self.skipped_filters
        twin.refused_in_trials = self.refused_in_trials
        for of_class, value in self._values.items():
            twin._values[of_class] = value.clone() if hasattr(value, "clone") else value
        return twin
