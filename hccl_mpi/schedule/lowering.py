"""The passes between an algorithm's schedule and the program that is packed into a plan."""

from hccl_mpi.schedule.builder import ScheduleBuilder
from hccl_mpi.schedule.placement import place
from hccl_mpi.schedule.program import Message, Program, Round


def lower(
    schedule: ScheduleBuilder, in_place: bool, streaming: bool, separates_chunks: bool
) -> Program:
    program = place(schedule, in_place, streaming)
    if separates_chunks:
        program = program._replace(rounds=[*map(_one_chunk_to_a_message, program.rounds)])
    return program


def _one_chunk_to_a_message(round_: Round) -> Round:
    def split(messages: list[Message]) -> list[Message]:
        return [each._replace(places=[chunk]) for each in messages for chunk in each.places]

    return round_._replace(receives=split(round_.receives), sends=split(round_.sends))
