"""Attacks that read a graph of intermediates at its key parts.

Where masks or intermediates link several key parts, what other traces show of one part helps to read this trace
for the others. So messages also pass between the traces, and each number of traces is an attack of its own.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from infobound.data.matrix import Matrix
from infobound.data.targets.evaluation import Fields, Rows
from infobound.data.targets.keys import KeyPart, key_inputs, labels_under_guesses
from infobound.data.targets.tree import Input
from infobound.leakage.attacks.experiments import Outcomes, Plan
from infobound.models.combined.evidence import Evidence
from infobound.models.combined.messages import from_logs, pull, push
from infobound.models.combined.posterior import Posterior
from infobound.models.combined.propagation import Beliefs, Schedule
from infobound.runtime.parallel import ordered_map, spans
from infobound.runtime.progress import track
from infobound.statistics.labelled import Labelled
from infobound.statistics.scoring import Logits

OUTSIDE = -1  # The sender of what the other traces say.
MOST_SWEEPS = 30
SETTLED = 0.01
CERTAIN = 5.0  # Nats. An attack that puts the key so far ahead has ended, since an attacker can check it.
TASK_BLOCKS = 4
MOST_VALUES = 1 << 25  # Of the messages and beliefs of one attack.
GROWTH = 1.1  # From one attack's traces to the next.
PILOTS = 8  # The other attacks begin where one of these first succeeds.


@dataclass(frozen=True, eq=False)
class Traces:
    """Attack traces, with the public fields. The key is there only to number the guesses from the true one."""

    x: Matrix
    fields: Fields

    def take(self, rows: slice | np.ndarray) -> "Traces":
        return Traces(self.x.take(rows), {name: values[rows] for name, values in self.fields.items()})


class KeyGraph:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, graph = evidence, evidence.graph
        self.parts = [
            KeyPart(node, leaf, graph.sizes[node]) for leaf, node in graph.free.items() if key_inputs(leaf)
        ]
        self.schedule = Schedule(graph, [part.node for part in self.parts])

    @property
    def linked(self) -> bool:
        return len(self.parts) > 1 and bool(self.schedule.sweep)

    @property
    def longest(self) -> int:
        graph = self.evidence.graph
        messages = sum(
            graph.sizes[list(graph.factors[factor].variables)[place]] for factor, place in self.schedule.sweep
        )
        return MOST_VALUES // (
            messages + sum(graph.sizes.values()) + 2 * sum(part.guesses for part in self.parts)
        )

    def place(self, part: KeyPart) -> int | None:
        """That of a target's key part, if the graph tries the same guesses."""
        alike = [(each.leaf, each.guesses) == (part.leaf, part.guesses) for each in self.parts]
        return alike.index(True) if any(alike) else None

    def begun(self, traces: Traces) -> tuple[Beliefs, list[np.ndarray]]:
        """For one block: its beliefs, and each key part's map from the guesses."""
        evidence, rows = self.evidence, Rows(traces.fields, slice(0, len(traces.x)))
        public: dict[Input, np.ndarray] = {leaf: rows.read(leaf) for leaf in evidence.graph.public}
        messages = evidence.by_variable(evidence.logs(traces.x.read_finite(), public))
        maps = [
            labels_under_guesses(part, traces.fields).T.astype(np.uint16, order="C") for part in self.parts
        ]
        return Beliefs(self.schedule, messages, public, len(traces.x)), maps

    def separately(self, traces: Traces, place: int) -> np.ndarray:
        """Rows x guesses of one part's log-likelihoods, each trace by itself."""

        def block(span: slice) -> np.ndarray:
            beliefs, maps = self.begun(traces.take(span))
            return np.log(pull(beliefs.settled()[place], maps[place]).T).astype(np.float32, order="C")

        return np.concatenate(
            list(ordered_map(block, spans(len(traces.x), self.evidence.graph.block_rows), local=True))
        )

    def together(self, task: tuple[Traces, int]) -> list[np.ndarray]:
        """For each part, attacks x guesses of the lead over the true one. So many attacks' traces take turns."""
        (traces, attacks), roots = task, self.schedule.roots
        totals = [np.zeros((part.guesses, attacks)) for part in self.parts]
        blocks = []
        for span in spans(len(traces.x), self.evidence.graph.block_rows):
            beliefs, maps = self.begun(traces.take(span))
            owners = np.arange(span.start, span.stop) % attacks
            blocks.append((beliefs, maps, owners, [np.zeros(each.shape) for each in maps]))
        for _ in range(MOST_SWEEPS):
            before = list(map(from_logs, totals))
            for beliefs, maps, owners, sent in blocks:
                for root, total, guesses, own in zip(roots, totals, maps, sent, strict=True):
                    beliefs.receive(
                        OUTSIDE, root, push(from_logs(total[:, owners] - own), guesses, len(total))
                    )
                beliefs.sweep()
                for root, total, guesses, own in zip(roots, totals, maps, sent, strict=True):
                    logs = np.log(pull(beliefs.without(OUTSIDE, root), guesses))
                    total += (logs - own) @ np.eye(attacks)[owners]
                    own[:] = logs
            moved = [
                np.abs(from_logs(total) - old).max(axis=0) for total, old in zip(totals, before, strict=True)
            ]
            if (np.max(moved, axis=0) < SETTLED).all():
                break
        return [(total - total[0]).T.astype(np.float32) for total in totals]


class Joint(NamedTuple):
    """Attacks x counts of where the joint attack was `run`, and the `outcomes` there of each key part."""

    run: np.ndarray
    outcomes: Sequence[Outcomes]

    def over(self, separate: Outcomes, place: int, plan: Plan) -> Outcomes:
        own, ranked = (
            self.outcomes[place],
            self.run[: plan.ranked, plan.counts.searchsorted(plan.ranked_counts), None],
        )
        return Outcomes(
            np.where(self.run, own.ranks, separate.ranks),
            np.where(self.run, own.wins, separate.wins),
            np.where(ranked, own.leads, separate.leads),
        )


def attack_jointly(graph: KeyGraph, traces: Traces, plan: Plan, targets: Sequence[int]) -> Joint:
    """Until the key parts at the places `targets` are certain, or the messages would not fit in memory."""
    shape, counts = (plan.attacks, len(plan.counts)), plan.counts
    longest = min(graph.longest, counts[-1])
    orders = np.array([plan.order(number, len(traces.x))[:longest] for number in range(plan.attacks)])
    leads = [np.zeros((plan.attacks, part.guesses), np.float32) for part in graph.parts]
    joint = Joint(
        np.zeros(shape, bool),
        [
            Outcomes(
                np.zeros(shape),
                np.zeros(shape),
                np.zeros((plan.ranked, len(plan.ranked_counts), part.guesses), np.float32),
            )
            for part in graph.parts
        ],
    )

    def margins() -> np.ndarray:
        return np.min([-leads[place][:, 1:].max(axis=1) for place in targets], axis=0)

    def run(attacks: np.ndarray, count: int) -> None:
        groups = [
            attacks[span]
            for span in spans(len(attacks), max(1, TASK_BLOCKS * graph.evidence.graph.block_rows // count))
        ]
        tasks = [(traces.take(orders[group, :count].T.ravel()), len(group)) for group in groups]
        for group, found in zip(
            groups, ordered_map(graph.together, tasks, local=not traces.x.stored), strict=True
        ):
            for lead, own in zip(leads, found, strict=True):
                lead[group] = own

    last, everyone, numbers = 0, False, np.arange(plan.attacks)
    for step, count in enumerate(track(counts.tolist(), "Attacking jointly", len(counts))):
        if last * GROWTH <= count <= longest:
            last, waiting = count, margins() < CERTAIN
            run(numbers[waiting & (numbers < PILOTS)], count)
            if everyone := everyone or bool((margins() > 0).any()):
                run(numbers[waiting & (numbers >= PILOTS)], count)
        joint.run[:, step] = everyone & ((count <= longest) | (margins() >= CERTAIN))
        for lead, outcomes in zip(leads, joint.outcomes, strict=True):
            ahead, tied = (lead > 1e-6).sum(axis=1), (np.abs(lead) <= 1e-6).sum(axis=1) - 1
            outcomes.ranks[:, step], outcomes.wins[:, step] = 1 + ahead + tied / 2, (ahead == 0) / (1 + tied)
            outcomes.leads[:, plan.ranked_counts == count] = lead[: plan.ranked, None]
    return joint


class GraphAttacks:
    """The `attackers` that combine intermediates, each with its traces and its key part, on the rows of `fields`."""

    def __init__(
        self, attackers: Sequence[tuple[Logits, Labelled, KeyPart]], fields: Fields, plan: Plan
    ) -> None:
        self._plan, self._joint, self.notes = (
            plan,
            dict[Logits, Callable[[Outcomes], Outcomes]](),
            list[str](),
        )
        own = [
            each
            for each in attackers
            if isinstance(each[0], Posterior) and each[2].leaf in each[0].evidence.ranges
        ]
        self._evidence = {logits: cast(Posterior, logits).evidence for logits, _, _ in own}
        if not own:
            return
        evidence, rows = Evidence.joined(list(self._evidence.values())), len(next(iter(fields.values())))
        read = {
            name
            for leaf in evidence.ranges
            if leaf in evidence.public or key_inputs(leaf)
            for name in leaf.fields
        }
        x = own[0][1].x.take(slice(rows))
        x = x.take_columns(slice(x.shape[1] - len(self._evidence[own[0][0]].graph.public)))
        self._traces = Traces(x, {name: fields[name] for name in read & fields.keys()})
        graph = KeyGraph(evidence)
        places = {logits: place for logits, _, part in own if (place := graph.place(part)) is not None}
        if graph.linked and places:
            joint = attack_jointly(graph, self._traces, plan, list(places.values()))
            self._joint = {
                logits: functools.partial(joint.over, place=place, plan=plan)
                for logits, place in places.items()
            }
            self.notes.append(
                f"Attacks of up to {graph.longest:,} traces pass messages between the traces and all key parts, from "
                "the count at which that first finds them. A PI is that of one trace, and so predicts too many."
            )

    def outcomes(self, logits: Logits, part: KeyPart, by_class: np.ndarray) -> Outcomes:
        """`by_class` is rows x guesses of the target's likelihoods. A graph knows more, if that is only a weight."""
        if isinstance(logits, Posterior) and logits in self._evidence and len(logits.classes) < part.guesses:
            graph = KeyGraph(logits.evidence)
            by_class = (
                by_class if (place := graph.place(part)) is None else graph.separately(self._traces, place)
            )
        separate = self._plan.run(by_class)
        return self._joint[logits](separate) if logits in self._joint else separate
