"""Small public data sets, each returned as a new pandas DataFrame."""

from importlib.resources import files

import pandas as pd

__all__ = [
    "cbpp",
    "epil",
    "kidney",
    "nile",
    "puzzles",
    "sleep",
    "sleepstudy",
    "toenail",
    "toothgrowth",
]


def _read(name: str) -> pd.DataFrame:
    with (files(__name__) / f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)


def sleep() -> pd.DataFrame:
    """Hours of `extra` sleep of ten patients (`ID`) under each of two drugs (`group`).

    Cushny and Peebles (1905) and Student (1908), from R's datasets package.
    """
    return _read("sleep")


def sleepstudy() -> pd.DataFrame:
    """`Reaction` time in ms of each `Subject` over `Days` of restricted sleep.

    Belenky et al. (2003), Journal of Sleep Research 12, 1-12, from the R package lme4.
    """
    return _read("sleepstudy")


def cbpp() -> pd.DataFrame:
    """The `incidence` of bovine pleuropneumonia among `size` animals, by `herd` and `period`.

    Lesnoff et al. (2004), Preventive Veterinary Medicine 64, 27-40, from the R package lme4.
    """
    return _read("cbpp")


def toenail() -> pd.DataFrame:
    """Toenail infection (`outcome` 1: moderate or severe) by `patient`, `treatment` and `time`.

    De Backer et al. (1998), Journal of the American Academy of Dermatology 38, S57-S63, from the
    R package HSAUR3.
    """
    return _read("toenail")


def nile() -> pd.DataFrame:
    """The annual `flow` of the Nile from 1871 (`t` = 1) to 1970.

    Durbin and Koopman (2001), Time Series Analysis by State Space Methods, from R's datasets
    package.
    """
    return _read("nile")


def kidney() -> pd.DataFrame:
    """Days (`time`) to catheter infection (`status` 0: censored), by `patient`, `sex` and `age`.

    Age is centred. McGilchrist and Aisbett (1991), Biometrics 47, 461-466, from the R package
    survival.
    """
    return _read("kidney")


def puzzles() -> pd.DataFrame:
    """The time `RT` that twelve people (`ID`) took over puzzles of each `shape` and `color`.

    Hays (1994), Statistics, 5th edition, from the R package BayesFactor.
    """
    return _read("puzzles")


def toothgrowth() -> pd.DataFrame:
    """Tooth growth (`len`) of guinea pigs by `dose` of vitamin C and its source (`supp`).

    Crampton (1947) and Bliss (1952), from R's datasets package.
    """
    return _read("toothgrowth")


def epil() -> pd.DataFrame:
    """Seizure counts `y` at four visits (`obs`) of each `subject`, by treatment `trt`.

    `lbase` and `lage` are the centred logs of the baseline count and of age, and `V4` marks the
    last visit. Thall and Vail (1990), Biometrics 46, 657-671, from the R package MASS.
    """
    return _read("epil")
