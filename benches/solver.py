"""Prints the share of Connect Four positions with a wrong move in which the move that was played keeps the best outcome.

It reads what benches/search.rs prints, whose lines each end in that move. scripts/search-table calls this.
"""

import json
import sys

from bitbully import BitBully, Board


def main() -> None:
    solver, kept = BitBully(opening_book="12-ply-dist"), []
    for *moves, played in json.load(sys.stdin)["lines"]:
        scores = solver.score_all_moves(Board(moves) if moves else Board())
        outcomes = {column: (score > 0) - (score < 0) for column, score in scores.items()}
        if len(set(outcomes.values())) > 1:
            kept.append(outcomes[played] == max(outcomes.values()))
    print(json.dumps({"positions": len(kept), "share": sum(kept) / len(kept)}))


if __name__ == "__main__":
    main()
