"""Tries every choice of devices. Slow, and plain enough to trust."""

from collections import Counter
from itertools import combinations, product

from tests.support.allocation_checker import compatible, covers, meets, options, share


def first_fit(checker, claims, held, node):
    """The names of the earliest alternatives that can be met together, or None."""
    requests = [
        [(number, name, option) for name, option in options(request)]
        for number, claim in enumerate(claims)
        for request in claim["spec"]["devices"]["requests"]
    ]
    trial = _Trial(checker, claims, held, node)
    requests = [[option for option in own if trial.completes([option], [])] for own in requests]
    for choice in product(*requests):
        if trial.completes(choice, []):
            return [name for _, name, _ in choice]
    return None


class _Trial:
    def __init__(self, checker, claims, held, node):
        self.checker, self.claims, self.node = checker, claims, node
        self.users, self.spent = checker.usage(held)
        self.frozen = checker.unknown_counters(held)
        self.sets = {}

    def completes(self, choice, picked):
        if not choice:
            return True
        for devices in self._sets(*choice[0]):
            more = picked + [(*choice[0], device) for device in devices]
            if self._valid(more) and self.completes(choice[1:], more):
                return True
        return False

    def _sets(self, claim, name, request):
        if (claim, name) not in self.sets:
            checker = self.checker
            usable = [
                device
                for device in checker.devices.values()
                if device.id[:2] not in checker.unsettled
                and checker.reaches(device.reach, self.node)
                and checker.matches(request, device)
                and checker.tolerates(request, device)
            ]
            if request.get("allocationMode") == "All":
                every = checker.everything(request, self.node)
                self.sets[claim, name] = [every] if every and set(every) <= set(usable) else []
            else:
                self.sets[claim, name] = list(combinations(usable, request.get("count", 1)))
        return self.sets[claim, name]

    def _valid(self, picked):
        for number, claim in enumerate(self.claims):
            own = [(name, r, device) for owner, name, r, device in picked if owner == number]
            whole = [device for _, _, device in own if not device.shared]
            if len(set(whole)) < len(whole) or len(own) > 32:
                return False
            for constraint in claim["spec"]["devices"].get("constraints", ()):
                if not meets(
                    constraint, [(r, d) for n, r, d in own if covers(constraint.get("requests"), n)]
                ):
                    return False
        return self._available([(r, d) for _, _, r, d in picked if not r.get("adminAccess")])

    def _available(self, taken):
        spent, opened = Counter(), set(self.users)
        for request, device in taken:
            holds = self.users.get(device.id, ())
            if device.shared:
                if any("shareID" not in result for result in holds):
                    return False
                spent.update(
                    {("capacity", device.id, k): v for k, v in share(device, request).items()}
                )
            elif device.id in opened:
                return False
            if device.id not in opened and (costs := self.checker.counter_costs(device)):
                if device.id[:2] in self.frozen:
                    return False
                spent.update(costs)
            opened.add(device.id)
        devices = self.checker.devices
        if not compatible(devices[key] for key in opened if key in devices):
            return False
        return all(self.spent[key] + n <= self.checker.total(key) for key, n in spent.items())
