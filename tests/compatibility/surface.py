"""Describes what programs can rely on, in whichever release of filbert is imported."""

import argparse
import inspect
from importlib import import_module

import filbert
from filbert.backend.parameters import read_parameters
from filbert.cli import COMMANDS


def parameters(function):
    """Each as `kind name=default`, in order."""
    return [
        f"{each.kind.name.lower()} {each.name}" + ("" if each.default is each.empty else f"={each.default!r}")
        for each in inspect.signature(function).parameters.values()
    ]


def signatures():
    public = {name: getattr(filbert, name) for name in filbert.__all__}
    public |= {f"Forest.{name}": member for name, member in inspect.getmembers(filbert.Forest) if name[0] != "_"}
    public["Forest.__init__"] = filbert.Forest.__init__
    return {name: parameters(member) for name, member in public.items() if inspect.isfunction(member)}


def properties():
    return [name for name, member in inspect.getmembers(filbert.Forest) if isinstance(member, property)]


def arguments(command):
    """A command's positional arguments in order, and its flags by each of their spellings."""
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"filbert.cli.{command.replace('-', '_')}").configure(parser)
    positionals, flags = [], {}
    for action in parser._actions:
        facts = {
            "values": 1 if action.nargs is None else action.nargs,
            "required": action.required,
            "default": action.default,
            "choices": action.choices and list(action.choices),
            "const": action.const,
        }
        if not action.option_strings:
            positionals.append({"name": action.metavar or action.dest} | facts)
        flags |= dict.fromkeys(action.option_strings, facts)
    return {"positionals": positionals, "flags": flags}


def commands():
    return {name: arguments(name) for name in (module.replace("_", "-") for module in COMMANDS)}


def meaning(parameter, text):
    read = read_parameters({"parameters": {parameter: {"string_value": text}}})
    return getattr(read, "is_classifier" if parameter == "output_class" else parameter)


def describe(parameter_texts):
    errors = [getattr(filbert, name) for name in filbert.__all__ if name.endswith("Error")]
    return {
        "names": filbert.__all__,
        "error_bases": {error.__name__: [base.__name__ for base in error.__bases__] for error in errors},
        "signatures": signatures(),
        "properties": properties(),
        "commands": commands(),
        "parameters": {name: {text: meaning(name, text) for text in texts} for name, texts in parameter_texts.items()},
    }
