"""The bets are in `bettest.decision.bets`."""

from bettest.decision.bets import Belief, Bet, posterior_bets

__all__ = ["Belief", "Bet", "posterior_bets"]
