"""An SBML model, rewritten so that a condition can set any initial value.

libroadrunner compiles a model anew when an initial value changes. So each initial assignment
becomes a rule for a new parameter, which the simulator reads and assigns by itself.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

import libsbml

from svpen_core import InputError

START = "svpen_start_of_"


@dataclass(frozen=True)
class Sbml:
    """Quantities are named by their SBML IDs. A selection is libroadrunner's name for a value."""

    text: str
    selections: dict[str, str]
    """What each ID stands for in a formula: for most species, the concentration."""
    initial: dict[str, tuple[str, float | str]]
    """For all that can be set, in the order of their dependence: a selection, and the number or
    the selection that gives its value."""
    states: tuple[str, ...]
    """What changes in time, and so is kept after pre-equilibration."""
    constants: dict[str, float]
    """The parameters that neither change nor have an initial assignment."""
    unused: frozenset[str]
    """Those of them that no equation of the model reads."""


def rewrite(document: libsbml.SBMLDocument) -> Sbml:
    document = document.clone()
    model = document.getModel()
    _refuse_unsupported(document)
    rules = {r.getVariable(): _names(r) for r in model.getListOfRules() if r.isAssignment()}
    changing = {rule.getVariable() for rule in model.getListOfRules() if rule.isRate()}
    for event in model.getListOfEvents():
        changing |= {each.getVariable() for each in event.getListOfEventAssignments()}
    changing |= {species.getId() for species in model.getListOfSpecies()}
    read = {name for element in model.getListOfAllElements() for name in _names(element)}
    read |= {each.getConversionFactor() for each in [model, *model.getListOfSpecies()]}

    selections, initial = {}, {}
    needs = rules | {r.getId(): _names(r.getKineticLaw()) for r in model.getListOfReactions()}
    for name, selection, start in _quantities(model):
        selections[name], initial[name] = selection, start
        needs.setdefault(name, set())
    for species in model.getListOfSpecies():
        needs[species.getId()].add(species.getCompartment())
    for assignment in list(model.getListOfInitialAssignments()):
        if (name := assignment.getSymbol()) in initial and assignment.isSetMath():
            needs[name] |= _names(assignment)
            initial[name] = selections[name], _as_rule(model, assignment)
        elif _names(assignment):
            raise InputError(f"The stoichiometry {name} has a formula, which is not supported.")

    order = TopologicalSorter(needs).static_order()
    initial = {name: initial[name] for name in order if name in initial and name not in rules}
    constants = {
        name: value
        for name, (_, value) in initial.items()
        if model.getParameter(name) and name not in changing and not isinstance(value, str)
    }
    return Sbml(
        libsbml.writeSBMLToString(document),
        {r.getId(): r.getId() for r in model.getListOfReactions()} | selections,
        initial,
        tuple(name for name in initial if name in changing),
        constants,
        frozenset(constants.keys() - read),
    )


def _refuse_unsupported(document: libsbml.SBMLDocument) -> None:
    # A model made of others may also name them by URL.
    for package in ("comp", "qual", "multi", "spatial", "arrays", "distrib", "fbc"):
        if document.isPackageEnabled(package) and (
            package == "fbc" or document.getPackageRequired(package)
        ):
            raise InputError(f"The SBML package '{package}' is not supported.")
    model = document.getModel()
    if any(rule.isAlgebraic() for rule in model.getListOfRules()):
        raise InputError("The SBML model has an algebraic rule, which is not supported.")
    if fast := [reaction.getId() for reaction in model.getListOfReactions() if reaction.getFast()]:
        raise InputError(f"The SBML reaction {fast[0]} is marked as fast, which is not supported.")


def _quantities(model: libsbml.Model) -> Iterator[tuple[str, str, tuple[str, float | str]]]:
    """The ID and selection of each, and the initial value that it states. All are given one."""
    for compartment in model.getListOfCompartments():
        if not compartment.isSetSize():
            compartment.setSize(1.0)
        name = compartment.getId()
        yield name, name, (name, compartment.getSize())
    for parameter in model.getListOfParameters():
        name, value = parameter.getId(), parameter.getValue()
        if not parameter.isSetValue():
            value = math.nan
            parameter.setValue(0.0)
        yield name, name, (name, value)
    for species in model.getListOfSpecies():
        name = species.getId()
        if species.isSetInitialAmount():
            start = name, species.getInitialAmount()
        else:
            if not species.isSetInitialConcentration():
                species.setInitialConcentration(0.0)
            start = f"[{name}]", species.getInitialConcentration()
        yield name, name if species.getHasOnlySubstanceUnits() else f"[{name}]", start


def _as_rule(model: libsbml.Model, assignment: libsbml.InitialAssignment) -> str:
    """Replace the assignment by a rule, and name the parameter that holds its value."""
    parameter, rule = model.createParameter(), model.createAssignmentRule()
    parameter.setId(name := START + assignment.getSymbol())
    parameter.setConstant(False)
    rule.setVariable(name)
    rule.setMath(assignment.getMath())
    model.removeInitialAssignment(assignment.getSymbol())
    return name


def _names(element: Any) -> set[str]:
    """The IDs in an element's formula, if it has one."""
    names, nodes = set(), [element.getMath()] if hasattr(element, "getMath") else []
    while nodes:
        if (node := nodes.pop()) is not None:
            nodes += [node.getChild(index) for index in range(node.getNumChildren())]
            if node.getType() == libsbml.AST_NAME:
                names.add(node.getName())
    return names
