"""The MCMC route: the exact posterior by NUTS, and its evidence by bridge sampling."""

from nestlap.mcmc.bridging import bridge
from nestlap.mcmc.density import LogPosterior
from nestlap.mcmc.folding import standardised
from nestlap.mcmc.hamiltonian import Chain, hmc
from nestlap.mcmc.nuts import Settings, run_nuts

__all__ = ["Chain", "LogPosterior", "Settings", "bridge", "hmc", "run_nuts", "standardised"]
