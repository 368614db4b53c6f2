"""What `add` holds a model to, beyond fitting its config, and what it has to say of one that passes."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from filbert.backend.columns import columns_beyond_doubles
from filbert.backend.config import HOW_TO_TAKE_DOUBLES, complete_config
from filbert.backend.contract import Contract
from filbert.backend.parameters import Parameters
from filbert.backend.succession import Stored, misreadings
from filbert.errors import ConfigError, listed
from filbert.model import Model
from filbert.model.precision import float32_risk
from filbert.repository.carried_options import Options
from filbert.repository.interface import FP64
from filbert.repository.schema import inputs_of, is_compound

logger = logging.getLogger("filbert")

FEWEST_BACKGROUND_ROWS = 10


def explain_tensors(model: Model, contract: Contract) -> None:
    """What the trained object takes as it comes, but a tensor of numbers does not."""
    if contract.takes_records:
        return
    inputs = [(each.name or place, each) for place, each in enumerate(inputs_of(model)) if each.needed]
    if coded := [name for name, each in inputs if each.tensor == "code"]:
        logger.log(
            logging.WARNING if is_compound(model) else logging.INFO,
            "%s holds only numbers, so clients must send each category of %s as its code, which "
            "filbert inspect --json lists",
            *(contract.input.name, listed(coded)),
        )
    if uncoded := [name for name, each in inputs if each.tensor is None]:
        logger.warning(
            "the server will refuse this model's requests: %s holds only numbers, and CatBoost keeps no codes for "
            "the categories of %s. A model added with --records takes the categories themselves",
            *(contract.input.name, listed(uncoded)),
        )


def check_options(parameters: Parameters, options: Options) -> None:
    """A config's parameters override what is stored beside the model."""
    for option in "iteration_limit", "missing_value":
        configured, given = getattr(parameters, option), options.get(option)
        if configured is not None and given is None:
            logger.warning("the config sets %s to %s, which applies to this version too", option, configured)
        elif configured is not None and str(configured) != str(given):
            raise ConfigError(f"it sets {option} to {configured}, not {given}")


def check_rounding(model: Model, contract: Contract, force: bool) -> None:
    """Raises if the config's matrix would change many of the model's answers."""
    if contract.takes_records:
        return
    if merged := columns_beyond_doubles(model):
        raise ConfigError(f"no float tells the categories of {listed(merged)} apart; add it under another --name")
    if not force and contract.input.data_type != FP64 and (risk := float32_risk(model)) and risk.is_grave:
        raise ConfigError(f"{risk.message}. Pass --force if its values are float32 anyway; or, {HOW_TO_TAKE_DOUBLES}")


def check_background(model: Model, force: bool) -> None:
    """The counts of one row say on which side of every split it falls, and those of a few nearly do."""
    if (population := model.ensemble.population) and population.n_rows < FEWEST_BACKGROUND_ROWS and not force:
        raise ConfigError(
            f"the background has only {population.n_rows} row(s), so what is stored of it would show the range that "
            f"each of their values lies in. Give at least {FEWEST_BACKGROUND_ROWS}, or pass --force if they are made up"
        )


def check_keeps_background(before: Stored, model: Model) -> None:
    """Counts are of one model's own trees, so they cannot carry over."""
    if before.model.ensemble.population and not model.ensemble.population:
        raise ConfigError(
            f"version {before.folder.name} measures its reasons against a background, whose rows are not stored. "
            "Give --background again, or pass --no-carry-over to measure them against the training rows"
        )


def check_changes(before: Stored, after: Stored, contract: Contract, force: bool) -> None:
    number = before.folder.name
    if bool(before.model.features.names) != bool(after.model.features.names):
        logger.warning("of this model and version %s, only one names its features, so their order is unchecked", number)
    if changes := "; ".join([*misreadings(before, after), *_in_input_type(before, contract)]):
        fault = f"clients of version {number} would be answered wrongly by this model: {changes}"
        if not force:
            raise ConfigError(f"{fault}. Choose another --name, or pass --force if its clients change with it")
        logger.warning("%s", fault)


def _in_input_type(before: Stored, contract: Contract) -> Iterator[str]:
    """Where the config leaves it to each version. One that no longer fits the config has no type to compare."""
    with suppress(ConfigError):
        for was in complete_config(before.config, before.model)["input"]:
            if was["name"] == contract.input.name and was["data_type"] != contract.input.data_type:
                yield f"its input is {contract.input.data_type}, not {was['data_type']}, unless the config states one"
