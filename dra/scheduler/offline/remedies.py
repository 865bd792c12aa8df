"""What would help a pod that a built-in plugin has refused."""

import re

from dra.scheduler.framework import Code, Status

_RESOURCES = "NodeResourcesFit"
_DEVICES = "DynamicResources"

# By plugin, the first whose pattern is found in the reason. Its groups fill the remedy.
_REMEDIES: dict[str, list[tuple[str, str]]] = {
    "SchedulingGates": [("", "Have whoever set the gates remove them from spec.schedulingGates.")],
    "NodeUnschedulable": [("", "Uncordon a node, with `kubectl uncordon NODE`.")],
    "TaintToleration": [
        (r"taint \{(.*?):", "Give the pod a toleration for {0}, or remove that taint from a node.")
    ],
    "NodeAffinity": [
        ("", "Compare the pod's nodeSelector and node affinity with the nodes' labels.")
    ],
    _RESOURCES: [
        ("Too many pods", "Remove pods from a node, raise its kubelet's maxPods, or add a node."),
        (r"Insufficient (\S+)", "Request less {0}, free some on a node, or add a node."),
    ],
    "NodePorts": [("", "Use another hostPort or a Service, or stop the pod that has the port.")],
    "InterPodAffinity": [
        ("another pod's", "Change this pod's labels, or the anti-affinity that keeps it away."),
        ("anti-affinity", "Add a node in another domain, or make the anti-affinity preferred."),
        ("", "Start a pod that the pod affinity selects, or make the affinity preferred."),
    ],
    "PodTopologySpread": [
        ("label", "Give the nodes the label that the spread constraint's topologyKey names."),
        ("", "Make room in the emptiest domain, raise maxSkew, or use ScheduleAnyway."),
    ],
    "VolumeBinding": [
        (r"StorageClass (\S+) does not exist", "Create the StorageClass {0}, or use another."),
        (r"claim (\S+) does not exist", "Create the PersistentVolumeClaim {0}."),
        ("from its template", "Check that kube-controller-manager runs."),
        ("being deleted|lost its volume", "Once the volume claim has gone, create it again."),
        ("not bound yet", "Check that the storage class's provisioner runs, or create a volume."),
        (
            "of a bound volume",
            "Make room on a node that the volume can reach, or use another volume.",
        ),
        ("storage capacity", "Request less storage, or add capacity where the pod can run."),
        ("no volume to bind", "Create a volume, or check the storage class's allowedTopologies."),
    ],
    "VolumeZone": [("", "Make room on a node in the volume's zone, or use another volume.")],
    "VolumeRestrictions": [("", "Stop the pod that uses the volume, or use another volume.")],
    "NodeVolumeLimits": [
        ("CSI driver", "Install the volume's CSI driver on a node."),
        ("", "Use fewer volumes, move pods with volumes away, or add a node."),
    ],
    _DEVICES: [
        (r"policy (\S+) failed in", "Fix the policy {0}, or run without it."),
        (r"policy (\S+) refuses its", "Correct the opaque config that the policy {0} reads."),
        (
            r"class (\S+) does not exist",
            "Create the DeviceClass or ResourceClass {0}, or correct the claim's class name.",
        ),
        (
            r"from the template (\S+);",
            "Create the ResourceClaimTemplate {0} in the pod's namespace. If it exists, check "
            "that kube-controller-manager runs.",
        ),
        (r"claim (\S+) does not exist", "Create the ResourceClaim {0} in the pod's namespace."),
        (r"claim (\S+) is being deleted", "Wait until {0} has gone, then create it again."),
        ("not made for this pod", "Delete the pod and create it again, for a claim of its own."),
        (
            r"claim (\S+) (?:is in use|has reached the limit)",
            "Stop a pod that uses {0}, or give this pod a claim of its own.",
        ),
        (
            r"allocated claim (\S+) is not available",
            "Make room on a node where {0} is available, or give this pod a claim of its own.",
        ),
        (r"excluded by class (\S+)", "Label a node so that the suitableNodes of {0} select it."),
        (
            r"unsuitable for driver (\S+)",
            "Free or add capacity of driver {0}, or ask it for less.",
        ),
        ("is kept for a pod", "Wait until the pod that has preempted others has its devices."),
        ("waiting for (?:the )?driver", "Check that the driver's controller runs; read its log."),
        ("undecided", "Simplify the claims: fewer alternatives and constraints."),
        ("(?i)selector", "Correct the selector."),
    ],
}


def remedy_for(status: Status) -> str:
    """Empty where the reason has its remedy in it, and for other people's plugins."""
    if status.detail:
        return status.detail.remedy
    if status.code is Code.ERROR:
        return "Fix or disable the plugin or policy that failed."
    if status.plugin == _RESOURCES and status.code is Code.UNRESOLVABLE:
        resource = status.reason.rpartition(" ")[2]
        return f"Even empty, these nodes have too little {resource}: request less, or add one."
    for pattern, remedy in _REMEDIES.get(status.plugin, ()):
        if found := re.search(pattern, status.reason):
            return remedy.format(*found.groups())
    return ""
