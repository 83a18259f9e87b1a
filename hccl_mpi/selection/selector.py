"""Decides how a call runs: as forced, else as tuned, else by the rules, else by the cost model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product

from hccl_mpi.executors import hccl_names
from hccl_mpi.executors.cost import CHUNK_BYTES, SLICE_BYTES, network_chunk_bytes
from hccl_mpi.executors.multi_level import NESTED
from hccl_mpi.executors.registry import Executor, Pins, Recipe, executors, find, names
from hccl_mpi.executors.wiring import is_wired
from hccl_mpi.native import lib
from hccl_mpi.result_codes import Fallback, InputError, Reason, Result
from hccl_mpi.rules import LARGE_CALL, RULES, Choice, Rule
from hccl_mpi.schedule.call import KIB, LARGE_JOB_RANKS, Call
from hccl_mpi.schedule.collectives import ALLGATHERS, PAIR_COUNTS, REDUCING, ROOTED, Collective
from hccl_mpi.schedule.program import LinkKind
from hccl_mpi.selection.algo_option import Forced, Request, resolve
from hccl_mpi.selection.decision import MAX_LANES, Decision
from hccl_mpi.topology.topology import LARGEST_CELL, partitions_inside_hosts

TUNED_SLICES = (32 * KIB, 128 * KIB, 512 * KIB)
FAST_NETWORK_SLICE = 2048 * KIB
LONG_MESSAGE = 1024 * KIB
PAGE, STAGGER = 4 * KIB, 256
SLICES_FOR_EACH_LATER_ROUND = 4
TUNED_EXECUTORS = 6
# These only ever put a run of ranks to the left of the next run, so an op need not commute.
_JOIN_NEIGHBOURS = ("recursive_doubling", "tree")


def select(
    call: Call,
    forced: Forced | None = None,
    preset: Choice | None = None,
    operator: Executor | None = None,
    engine: tuple[str, LinkKind | None] = ("", None),
) -> Decision:
    """The one way to a decision. Raises Fallback for a call that MPI should run.

    `preset` is a tuning file's choice, `operator` the executor of a user's operator, and `engine`
    the word of the engine setting with the link that it asks for.
    """
    if call.collective in ROOTED and not 0 <= call.root < call.size:
        raise InputError(f"root is {call.root}, expected 0 to {call.size - 1}")
    if operator:
        strict = call.strict or call.op_kind == lib.HCCL_DOES_NOT_COMMUTE
        decision = _decide(call._replace(strict=strict), operator)
        decision = decision._replace(reason="it is the operator's own schedule")
    elif call.whole_blocks:
        decision = _for_a_users_op(call, forced)
    else:
        decision = _among_registered(call, forced, preset)
    word, link = engine
    is_forced = forced and resolve(forced.request(call.collective), call.collective).link
    if link is None or link is decision.link or is_forced or not call.offers(link):
        return decision
    reason = f"{decision.reason}; the link is that of the engine {word}"
    return decision._replace(link=link, reason=reason)


def _among_registered(call: Call, forced: Forced | None, preset: Choice | None) -> Decision:
    asked = forced.request(call.collective) if forced else Request()
    request = _at_present_levels(call, resolve(asked, call.collective))
    decision, note = None, ""
    if any(request):
        try:
            decision = _forced(call, asked, request, preset)
        except InputError as error:
            # HCCL runs something else in such a case, and its users' scripts count on that.
            if asked.name or not {word for _, word in asked.levels} <= hccl_names.HCCL_ALGORITHMS:
                raise
            note = f"; {error}"
    elif any(asked):
        note = f"; algo {asked} does not apply to {call.collective.method} on this shape"
    if decision is None:
        decision = _automatic(call, preset)
        decision = decision._replace(reason=decision.reason + note)
    return decision._replace(rivals=partial(_ranking, call))


def _for_a_users_op(call: Call, forced: Forced | None) -> Decision:
    """`forced` counts only if it can run."""
    commutes = call.op_kind == lib.HCCL_COMMUTES
    is_long = call.nbytes > lib.HCCL_LONGEST_WHOLE_VECTOR
    mpi_splits = call.collective is Collective.ALLREDUCE and commutes and call.mpi_splits_user_ops
    if is_long and mpi_splits and not call.strict:
        raise Fallback(Reason.OP_IS_SPLIT)
    for wish, strict in product((forced, None), (call.strict, True)):
        with suppress(InputError):
            decision = _among_registered(call._replace(strict=strict), wish, None)
            if commutes or strict or (decision.executor.name in _JOIN_NEIGHBOURS and not call.root):
                return decision
    raise Fallback(Reason.OP_LACKS_SCRATCH)


def candidates(call: Call) -> list[Choice]:
    """What the tuner tries: the default first, then the model's favourites in each distinct way."""
    default = select(call)
    favourites = [default.executor.name, *(each.executor.name for each in _ranking(call))]
    links = [link for link in LinkKind if call.offers(link)]
    sized = call.nbytes > 0 or call.collective in PAIR_COUNTS
    slices: tuple[int, ...] = TUNED_SLICES if sized else (default.slice_bytes,)
    if sized and call.topology.host_count > 1:
        slices += (FAST_NETWORK_SLICE,)
    found = [_as_choice(default)]
    for name, link, window, lanes in product(
        list(dict.fromkeys(favourites))[:TUNED_EXECUTORS], links, slices, (2, MAX_LANES)
    ):
        choice = Choice(name, link, window, lanes if sized else default.lanes)
        found.append(_as_choice(_decide(call, find(call.collective, name), choice=choice)))
    return list(dict.fromkeys(found))


def _as_choice(decision: Decision) -> Choice:
    return Choice(decision.executor.name, decision.link, decision.slice_bytes, decision.lanes)


def _automatic(call: Call, preset: Choice | None) -> Decision:
    note = ""
    if preset is not None:
        try:
            decision = _decide(call, find(call.collective, preset.executor), choice=preset)
            return decision._replace(reason="the tuning file says so")
        except InputError as problem:
            note = f"; the tuning file's choice cannot run: {problem}"
    ranking, among = [], " among those that sum in rank order" if call.needs_order else ""
    if _must_follow_levels(call):
        ranking = [each for each in _ranking(call) if each.recipe.follows_levels]
    elif _must_spare_the_network(call):
        ranking = [each for each in _ranking(call) if each.executor.depth > 1]
    if ranking:
        among = " among those that go level by level"
    for rule in () if ranking else _rules(call):
        with suppress(InputError):
            decision = _decide(call, find(call.collective, rule.executor), choice=rule.choice)
            return decision._replace(reason=rule.reason + note, is_by_rule=True)
    ranking = ranking or _ranking(call)
    if not ranking:
        raise InputError(
            f"buffer_size is {call.buffer_size}, too small for any executor of "
            f"{call.collective.method} on {call.size} ranks",
            Result.MEMORY,
        )
    best = _with_long_messages(ranking)
    return best._replace(reason=f"the least time in the cost model{among}{note}")


def _with_long_messages(ranking: Sequence[Decision]) -> Decision:
    """On a fast TCP network a short message costs more than its bytes do. But a long one waits for
    its receiver's reply, which costs least where the ranks wait for each other anyway."""
    usual = best = ranking[0]
    call, network = usual.call, usual.call.profile.between_hosts
    is_fast = network_chunk_bytes(call) * network.per_byte < network.per_message
    if not is_fast or call.topology.host_count == 1:
        return usual
    later_rounds = sum(stage.cost.rounds for stage in usual.recipe.stages) - 1
    is_exchange = not later_rounds and call.collective not in ROOTED
    if is_exchange and call.collective is Collective.ALLREDUCE and call.nbytes >= LONG_MESSAGE:
        # It sends no more bytes, but each rank sums only its share, and sets no input aside.
        best = next((each for each in ranking if each.executor.name == "mesh_two_shot"), usual)
    if is_exchange and call.size == 2:
        # On their one connection, the reply for a second lane would queue behind the first's data.
        longer = _resliced(best, LONG_MESSAGE * MAX_LANES * best.parts, lanes=1)
    else:
        longer = _resliced(best, LONG_MESSAGE * best.parts, best.lanes)
    is_long = longer.slice_bytes >= LONG_MESSAGE // (4 if is_exchange else 2) * longer.parts
    slices = -(-call.block_bytes // longer.slice_bytes)
    rounds_overlap = slices >= SLICES_FOR_EACH_LATER_ROUND * later_rounds
    return _staggered(longer) if is_long and rounds_overlap else usual


def _resliced(decision: Decision, slice_bytes: int, lanes: int) -> Decision:
    choice = _as_choice(decision)._replace(slice_bytes=slice_bytes, lanes=lanes)
    return Decision.fitted(decision.call, decision.executor, decision.recipe, choice)


def _staggered(decision: Decision) -> Decision:
    """Slices of whole pages would all start at the same place in a page. Where that is a bad place
    for the kernel's copy, as the start of a large NumPy array is on Zen 3, all would be slow."""
    if decision.lanes == 1 or decision.slice_bytes % PAGE:
        return decision
    return decision._replace(slice_bytes=decision.slice_bytes - STAGGER * decision.parts)


def _rules(call: Call) -> Iterator[Rule]:
    """They were measured on a plain host."""
    is_plain = call.topology.host_count == 1 and not is_wired(call.topology)
    return (rule for rule in RULES if is_plain and rule.covers(call))


def _must_follow_levels(call: Call) -> bool:
    """On a large host even a small call does, so that no rank polls all the others. But where
    ranks share cores, each step costs all of them a turn."""
    topology = call.topology
    if call.whole_blocks or not (partitions_inside_hosts(topology) or topology.pod_count > 1):
        return False
    is_large_host = max(topology.host_sizes) > LARGEST_CELL
    return call.nbytes >= LARGE_CALL or (is_large_host and not call.oversubscribed)


def _must_spare_the_network(call: Call) -> bool:
    """A flat algorithm sends a large vector over a host's link several times. The model may rate
    that well on a fast network, but it does not know who else uses the switches."""
    topology = call.topology
    is_combined = call.collective in (*REDUCING, *ALLGATHERS, Collective.BCAST)
    shares_links = 1 < topology.host_count < topology.size
    is_free = not (call.whole_blocks or call.needs_order)
    return is_combined and shares_links and is_free and call.nbytes >= LARGE_CALL


def _is_eligible(call: Call, executor: Executor) -> bool:
    topology = call.topology
    if call.size < executor.fewest_ranks:
        return False
    if executor.name == NESTED:
        return bool(partitions_inside_hosts(topology))
    if executor.name == "double_ring":
        return is_wired(topology) and topology.host_count == 1
    if executor.name == "parallel" and topology.host_count == topology.size:
        return False  # It has no level inside the hosts to run beside the other.
    if executor.chains and executor.depth > 1 and not call.needs_order:
        return False
    return executor.automatic and (topology.host_count > 1 or executor.depth == 1)


def _at_present_levels(call: Call, request: Request) -> Request:
    present = (True, call.topology.host_count > 1, call.topology.pod_count > 1, False)
    levels = tuple(pin for pin in request.levels if present[pin[0]])
    if "hierarchical" not in names(call.collective):
        levels = levels[-1:]
    for index, (_, word) in enumerate(levels):
        if word in hccl_names.SPANNING:  # It spans all the levels above the hosts.
            return request._replace(levels=(*(pin for pin in levels if not pin[0]), levels[index]))
    return request._replace(levels=levels)


def _forced(call: Call, asked: Request, request: Request, preset: Choice | None) -> Decision:
    pool, pins = _pool(call, request)
    decisions: list[Decision] = []
    refusals = []
    for name in pool:
        choice = preset if preset and preset.executor == name and call.offers(preset.link) else None
        try:
            decisions += _decisions(call, find(call.collective, name), pins, choice, request.link)
        except InputError as problem:
            refusals.append(problem)
    if not decisions:
        raise InputError(f"algo {asked} cannot run: {refusals[0]}", refusals[0].code)
    reason = f"forced by algo {asked}"
    if not asked.name and asked.levels != request.levels:
        reason += f", of which {request} applies to {call.collective.method} on this shape"
    return min(decisions, key=lambda each: each.seconds)._replace(reason=reason)


def _pool(call: Call, request: Request) -> tuple[list[str], Pins]:
    """The executors that honour a request, and the levels that they must be told."""
    known, pins = names(call.collective), dict(request.levels)
    if request.name:
        return hccl_names.family(request.name, known), pins
    for level, word in request.levels:
        if word in hccl_names.SPANNING:
            return [word], {other: pins[other] for other in pins if other != level}
    if call.topology.host_count > 1 and "hierarchical" in known:
        return ["hierarchical"], pins
    return hccl_names.family(request.levels[0][1], known), {}


def _ranking(call: Call) -> list[Decision]:
    """Every recipe that can run, the fastest first; in a tie, the first registered."""
    found: list[Decision] = []
    for executor in executors(call.collective):
        if _is_eligible(call, executor):
            with suppress(InputError):
                found += _decisions(call, executor)
    return sorted(found, key=lambda decision: decision.seconds)


def _decide(call: Call, executor: Executor, choice: Choice | None = None) -> Decision:
    return min(_decisions(call, executor, choice=choice), key=lambda decision: decision.seconds)


def _decisions(
    call: Call,
    executor: Executor,
    pins: Pins | None = None,
    choice: Choice | None = None,
    link: LinkKind | None = None,
) -> list[Decision]:
    """One for each of the executor's recipes that can run. Raises if there is none."""
    if executor.restriction and not executor.restriction.met(call):
        needs = executor.restriction.needs
        raise InputError(
            f"{executor.name} needs {needs}; the job has {call.size} ranks", Result.NOT_SUPPORT
        )
    if call.needs_order and not executor.keeps_order(call):
        able = ", ".join(each.name for each in executors(call.collective) if each.keeps_order(call))
        raise InputError(
            f"{executor.name} does not sum in rank order, as strict mode demands; "
            f"for {call.collective.method} these do: {able}",
            Result.NOT_SUPPORT,
        )
    link = link or (LinkKind(choice.link) if choice else None)
    if link and not call.offers(link):
        raise InputError(f"the {link} link is not available", Result.UNAVAIL)
    decisions = []
    refusal = InputError(
        f"{executor.name} cannot run those algorithms at those levels for "
        f"{call.collective.method} on this shape; docs/algorithms.md lists what each level takes"
    )
    for recipe in executor.recipes(call, pins or {}):
        wanted = choice or _usual_choice(call, executor, recipe)
        try:
            fitted = Decision.fitted(
                call, executor, recipe, wanted._replace(link=link or wanted.link)
            )
            decisions.append(fitted if choice else _with_best_lanes(fitted))
        except InputError as problem:
            refusal = problem
    if not decisions:
        raise refusal
    return decisions


def _with_best_lanes(decision: Decision) -> Decision:
    """On thousands of ranks the scratch limits the slices, and one long slice at a time may cost
    less than several short ones, each with messages of its own."""
    call = decision.call
    if decision.lanes == 1 or call.size < LARGE_JOB_RANKS or not call.nbytes:
        return decision
    single = _resliced(decision, decision.slice_bytes * decision.lanes, lanes=1)
    return min(decision, single, key=lambda each: each.seconds)


def _usual_choice(call: Call, executor: Executor, recipe: Recipe) -> Choice:
    one_host = call.topology.host_count == 1
    rule = next(_rules(call), None)
    if rule and rule.executor == executor.name:
        return rule.choice
    link = rule.link if rule else LinkKind.shared_memory if call.shared_memory else LinkKind.p2p
    window = max(SLICE_BYTES // call.blocks, CHUNK_BYTES * recipe.parts)
    if call.collective in PAIR_COUNTS:
        window = SLICE_BYTES
    if not one_host:
        chunk = network_chunk_bytes(call)
        window = min(window, chunk * recipe.parts) if chunk < SLICE_BYTES else chunk * recipe.parts
    elif executor.name == NESTED:
        window = SLICE_BYTES // call.blocks  # What a round stages must fit a large host's ring.
    lanes = 1 if call.collective is Collective.BARRIER else 2 if one_host else MAX_LANES
    return Choice(executor.name, link, window, lanes)
