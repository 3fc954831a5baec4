"""Which experts the tokens of an MoE layer choose."""

import math
import random

MOST_TURNS = 32


def even_choices(tokens: int, top_k: int, experts: int, draw: random.Random) -> list[int]:
    """A few tokens all choose different experts; more draw their own."""
    if 2 * tokens * top_k <= experts:
        return draw.sample(range(experts), tokens * top_k)
    return [expert for _ in range(tokens) for expert in draw.sample(range(experts), top_k)]


def uneven_choices(tokens: int, top_k: int, experts: int, draw: random.Random) -> list[int]:
    """Half of all choices fall on a tenth of the experts, as far as a token's choices can still differ."""
    shuffled, tenth = draw.sample(range(experts), experts), math.ceil(experts / 10)
    busy, others = shuffled[:tenth], shuffled[tenth:]
    choices = []
    for token in range(tokens):
        on_busy = max(min((top_k + token % 2) // 2, len(busy)), top_k - len(others))
        choices += draw.sample(busy, on_busy) + draw.sample(others, top_k - on_busy)
    return choices


def choices_by_turn(tokens: int, top_k: int, experts: int, uneven: bool) -> list[list[int]]:
    """Choices that use few experts are repeated on the others, so that successive calls read different weights."""
    draw = random.Random(0)
    first = (uneven_choices if uneven else even_choices)(tokens, top_k, experts, draw)
    used = sorted(set(first))
    spare = draw.sample(sorted(set(range(experts)) - set(used)), experts - len(used))
    turns = [first]
    while len(spare) >= len(used) and len(turns) < MOST_TURNS:
        moved = {expert: spare.pop() for expert in used}
        turns.append([moved[expert] for expert in first])
    return turns
