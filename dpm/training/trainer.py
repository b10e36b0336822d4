"""The recipe of Felzenszwalb et al. (PAMI 2010), for a group of classes that share each pass over the images."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpm.errors import log
from dpm.training.course import Course, Teacher, minable
from dpm.training.images import TrainingImages
from dpm.training.learner import Learner, Position
from dpm.training.schedule import ImageOrder, Phase
from dpm.training.settings import DetectorSettings
from dpm.training.solver import Problem, solve
from dpm_kernels.tables import Ints

_SETTLED = 0.999  # relabelling ends once it leaves this much of the positives' loss
_CHECK_STEPS, _MOST_CHECKED = 6, 36
_VERIFIED = 0.005  # the most that six steps' new negatives may raise the objective by


@dataclass(eq=False)
class Trainer:
    courses: Sequence[Course[Any]]
    teacher: Teacher[Any]
    images: TrainingImages
    order: ImageOrder
    settings: DetectorSettings
    checkpoint: Callable[[Course[Any]], None]
    tick: Callable[[Phase, float, str], None]
    """Called with the phase, the share of it that is done, and the latest news."""

    def run(self, phase: Phase) -> None:
        """Choose the positives, then fill the cache with negatives and solve, again and again."""
        courses = [course for course in self.courses if course.holds_out or not phase.closing]
        for course in courses:
            if all(learner.position.phase < phase.number for learner in course.learners):
                course.grow(phase.stage.model, self.images, self.settings.mining, self.settings.seed)
        pupils = [(course, learner) for course in courses for learner in course.learners]
        self.tick(phase, 0, "positives")
        self._relabel(phase, [pupil for pupil in pupils if pupil[1].position.phase < phase.number])
        self._mine(phase, [pupil for pupil in pupils if pupil[1].position.phase == phase.number])

    def boxes(self, course: Course[Any], learner: Learner[Any], with_held_out: bool) -> Ints:
        if with_held_out or not course.holds_out:
            return learner.boxes
        return learner.boxes[~np.isin(course.truth.image[learner.boxes], self.order.held_out)]

    def _relabel(self, phase: Phase, pupils: list[tuple[Course[Any], Learner[Any]]]) -> None:
        stage, waiting = phase.stage, []
        for course, learner in pupils:
            settled = learner.position.settled_in == phase.name
            learner.position = Position(phase.number, finished=settled, settled_in=learner.position.settled_in)
            unchanged = stage.positives == "warped" and phase.relabeling
            if stage.relabelings and not settled and not unchanged:
                waiting.append((learner, self.boxes(course, learner, phase.closing), learner.positive_loss()))
                learner.cache.keep(learner.cache.examples.box < 0)
        if waiting:
            learners, boxes, _ = zip(*waiting)
            for learner, examples, vectors in self.teacher.positives(stage, learners, boxes):
                learner.add(examples, vectors)
            # With fresh images there is always more to learn, even from the same positives.
            for learner, _, before in waiting if phase.relabeling and not self.settings.mining.fresh_images else ():
                if learner.positive_loss() > _SETTLED * before:
                    learner.position.settled_in, learner.position.finished = phase.name, True

    def _mine(self, phase: Phase, pupils: list[tuple[Course[Any], Learner[Any]]]) -> None:
        """Every learner walks through its own steps; those that are at the same images share the work."""
        steps = {
            learner: self.order.steps(phase, course, self.settings.mining.fresh_images) or [()]
            for course, learner in pupils
        }
        news = "mining"
        while pupils := [(course, learner) for course, learner in pupils if not learner.position.finished]:
            upcoming = {learner: steps[learner][learner.position.mined % len(steps[learner])] for _, learner in pupils}
            slowest = min(upcoming, key=lambda learner: learner.position.mined)
            self.tick(phase, min(slowest.position.mined / len(steps[slowest]), 1), news)
            group = [(course, learner) for course, learner in pupils if upcoming[learner] == upcoming[slowest]]
            self._add_negatives(phase, group, np.array(upcoming[slowest], np.int64))
            for course in dict.fromkeys(course for course, _ in group):
                rounds = [self._advance(phase, course, own, len(steps[own])) for its, own in group if its is course]
                if any(rounds):
                    news = next(filter(None, rounds))
                    self.checkpoint(course)

    def _add_negatives(self, phase: Phase, pupils: list[tuple[Course[Any], Learner[Any]]], step: Ints) -> None:
        learners = [learner for _, learner in pupils]
        step = step[np.any([minable(course.truth, step, course.max_overlap) for course, _ in pupils], 0)]
        for found in self.teacher.negatives(phase.stage, learners, step):
            for learner, (examples, vectors) in zip(learners, found):
                learner.add(examples, vectors)
            if not any(learner.cache.room for learner in learners):
                break

    def _advance(self, phase: Phase, course: Course[Any], learner: Learner[Any], steps: int) -> str:
        """Count a step. If it ends a round, solve and say how that went."""
        position, stage, mining = learner.position, phase.stage, self.settings.mining
        check = mining.solve_every or _CHECK_STEPS
        full = not learner.cache.room
        # A step that overflowed the cache is mined again, unless it did so all by itself.
        position.mined += not full or not position.mined_since_solve
        position.mined_since_solve += 1
        exhausted = position.mined >= steps * (stage.passes or np.inf)
        whole_pass = not (position.checks or mining.solve_every)
        complete = not full and position.mined_since_solve >= (steps if whole_pass else min(check, steps))
        if not (full or complete or (exhausted and not position.checks)):
            return ""
        problem = learner.cache.problem()
        objective = problem.objective(learner.weights, problem.violations(learner.weights)) if complete else np.inf
        if position.checks and objective < (1 + _VERIFIED * check / _CHECK_STEPS) * position.objective:
            position.finished = True
            return f"{course.name}: verified"
        position.rounds, position.mined_since_solve = position.rounds + 1, 0
        position.checks += exhausted
        done = position.checks * check > _MOST_CHECKED * stage.verify or position.rounds >= stage.rounds
        position.finished = done or (whole_pass and not exhausted and objective < mining.converged * position.objective)
        return self._solve(phase, course, learner, problem)

    def _solve(self, phase: Phase, course: Course[Any], learner: Learner[Any], problem: Problem) -> str:
        cache, started = learner.cache, time.perf_counter()
        positives = int((cache.examples.box >= 0).sum())
        if not positives:  # a root that reaches no box keeps its weights; the other roots may do better
            cache.keep(np.zeros(len(cache), bool))
            return f"{course.name}: no positives"
        solution = solve(problem, learner.weights, self.settings.solver)
        learner.weights, learner.position.objective = solution.weights, solution.objective
        entry = {
            "stage": phase.name, "objective": solution.objective, "positives": positives,
            "negatives": len(cache) - positives, "support": int((solution.violations > 0).sum()),
        }  # fmt: skip
        course.report.rounds.append(entry)
        news = f"{course.name}: objective {solution.objective:.4f}, cache {len(cache)}/{len(cache.vectors)}"
        log.debug(
            "%s, %s, %d positives, %d support vectors, %d steps in %.1f s%s", phase, news, positives, entry["support"],
            solution.steps, time.perf_counter() - started, "" if solution.converged else ", not converged",
        )  # fmt: skip
        if not cache.shrink(solution.violations, reserved=len(learner.boxes) * learner.layout.views):
            course.report.note("The support vectors did not all fit in the example cache; more memory may help.")
        return news
