import shutil
from pathlib import Path

import libsbml
import pytest
import svpen_petab

EXAMPLE = Path(svpen_petab.__file__).parent / "example"


@pytest.fixture
def example(tmp_path):
    """The YAML file of a copy of the example."""
    return shutil.copytree(EXAMPLE, tmp_path / "example") / "problem.yaml"


def sbml(species, parameters, rates, initial=(), rules=(), events=(), size=1.0):
    """Each species is made by one reaction, at its rate. Those named n... are amounts."""
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel()

    def made(element, **settings):
        for key, value in settings.items():
            value = libsbml.parseL3Formula(value) if key == "Math" else value
            getattr(element, f"set{key}")(value)
        return element

    made(model.createCompartment(), Id="cell", Size=size, Constant=True)
    varying = {*dict(rules), *(target for _, target, _ in events)}
    for name, value in parameters.items():
        made(model.createParameter(), Id=name, Value=value, Constant=name not in varying)
    for name, value in species.items():
        amount = name.startswith("n")
        start = {"InitialAmount" if amount else "InitialConcentration": value}
        flags = {"HasOnlySubstanceUnits": amount, "BoundaryCondition": False, "Constant": False}
        made(model.createSpecies(), Id=name, Compartment="cell", **flags, **start)
    for name, rate in rates.items():
        reaction = made(model.createReaction(), Id=f"make_{name}", Reversible=True)
        made(reaction.createProduct(), Species=name, Stoichiometry=1, Constant=True)
        for other in species.keys() - {name}:
            made(reaction.createModifier(), Species=other)
        made(reaction.createKineticLaw(), Math=rate)
    for name, formula in dict(initial).items():
        made(model.createInitialAssignment(), Symbol=name, Math=formula)
    for name, formula in dict(rules).items():
        made(model.createAssignmentRule(), Variable=name, Math=formula)
    for trigger, target, formula in events:
        event = made(model.createEvent(), UseValuesFromTriggerTime=True)
        made(event.createTrigger(), Math=trigger, InitialValue=False, Persistent=True)
        made(event.createEventAssignment(), Variable=target, Math=formula)
    return libsbml.writeSBMLToString(document)


@pytest.fixture
def write(example):
    """Writes a problem from rows. By default its model is a decay, A = 2 exp(-k t)."""

    def run(observables, measurements, parameters, conditions=({"conditionId": "c"},), **model):
        import pandas as pd

        decay = {"species": {"A": 2.0}, "parameters": {"k": 0.5}, "rates": {"A": "-cell * k * A"}}
        model["parameters"] = model.pop("constants", decay["parameters"])
        example.with_name("model.xml").write_text(sbml(**decay | model))
        usual = {"parameterScale": "log10", "lowerBound": 1e-3, "upperBound": 1e3, "estimate": 1}
        tables = {
            "observables": [{"observableId": "y", "noiseFormula": 1} | row for row in observables],
            "measurements": [
                {"observableId": "y", "simulationConditionId": "c", "measurement": 1.0} | row
                for row in measurements
            ],
            "parameters": [
                {"parameterId": name} | usual | (v if isinstance(v, dict) else {"nominalValue": v})
                for name, v in parameters.items()
            ],
            "conditions": conditions,
        }
        for name, rows in tables.items():
            pd.DataFrame(rows).to_csv(example.with_name(f"{name}.tsv"), sep="\t", index=False)
        return example

    return run
