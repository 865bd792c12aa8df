"""The forms in which a gang can be declared."""

from dra.api.gangs import AnnotatedGang, GangForm, Membership
from dra.api.pods import Pod

# The first that knows a pod decides. Ours is last, since its topology also applies to the others.
GANG_FORMS: tuple[GangForm, ...] = (AnnotatedGang(),)


def membership_of(pod: Pod) -> Membership | None:
    for form in GANG_FORMS:
        if membership := form.membership(pod):
            return membership
    return None
