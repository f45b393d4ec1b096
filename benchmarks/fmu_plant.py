"""Builds `fmu_plant.c` into FMUs, and gives the exact response to compare them with."""

import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
from fmpy import fmi2, fmi3
from scipy.linalg import expm

SOURCE = Path(__file__).with_suffix(".c")
PLATFORMS = {".so": ("linux64", "x86_64-linux"), ".dll": ("win64", "x86_64-windows")}
PARAMETER = 'causality="parameter" variability="fixed"'
# In the order of the C code's value references: name, type, role, and the type's attributes.
VARIABLES = [
    ("body.mass", "Real", PARAMETER, 'unit="kg" start="1" min="0"'),
    ("stiffness", "Real", PARAMETER, 'declaredType="Stiffness" start="3"'),
    ("damping", "Real", PARAMETER, 'unit="N.s/m" start="0.3" min="0.01" max="5"'),
    ("wall", "Real", PARAMETER, 'unit="m" start="1e9"'),
    ("kick_time", "Real", PARAMETER, 'unit="s" start="1e9"'),
    ("substep", "Real", PARAMETER, 'unit="s" start="0.01"'),
    ("trouble", "Integer", PARAMETER, 'start="0"'),
    ("force", "Real", 'causality="input"', 'unit="N" start="0"'),
    ("brake", "Boolean", 'causality="input" variability="discrete"', 'start="false"'),
    ("x", "Real", 'causality="output" initial="exact"', 'unit="m" start="0"'),
    ("v", "Real", 'initial="exact"', 'unit="m/s" start="0"'),
    ("der(x)", "Real", "", 'unit="m/s" derivative="{x}"'),
    ("a", "Real", 'causality="output"', 'unit="m/s2" derivative="{v}"'),
    ("gap", "Real", "", ""),
    ("scaled", "Real", "", 'unit="K" relativeQuantity="true"'),
]
TYPES_3 = {"Real": "Float64", "Integer": "Int32", "Boolean": "Boolean"}
STIFFNESS = 'unit="N/m" min="0.5" max="10"'
VARIABLE_STEP = 'canHandleVariableCommunicationStepSize="true"'


def compile_library(library: Path, compiler: str = "cc") -> Path:
    code = SOURCE.read_text()
    written = set(re.findall(r"fmi[23]\w+", code))
    shared = re.findall(r"fmi##(\w+)", code)
    written |= {f"fmi{version}{name}" for version in (2, 3) for name in shared}
    written |= {"fmi2GetDerivatives", "fmi3GetContinuousStateDerivatives"}
    kinds = (fmi2.FMU2Slave, fmi2.FMU2Model, fmi3.FMU3Slave, fmi3.FMU3Model)
    needed = {name for kind in kinds for name in dir(kind) if re.match("fmi[23]", name)}
    code += "".join(f"int {name}(void) {{ return OK; }}\n" for name in sorted(needed - written))
    command = [compiler, "-O1", "-w", "-shared", "-fPIC", "-xc", "-", "-o", library, "-lm"]
    subprocess.run(command, input=code, text=True, check=True)
    return library


def description(version: int, stepping: str) -> str:
    named = 'modelIdentifier="plant"'
    interfaces = f"<ModelExchange {named}/><CoSimulation {named} {stepping}/>"
    if version == 2:
        variables = "".join(
            f'<ScalarVariable name="{name}" valueReference="{at}" {role}>'
            f"<{kind} {more.format(x=10, v=11)}/></ScalarVariable>"
            for at, (name, kind, role, more) in enumerate(VARIABLES)
        )
        return f"""<fmiModelDescription fmiVersion="2.0" modelName="plant" guid="plant"
            numberOfEventIndicators="1">{interfaces}<TypeDefinitions><SimpleType name="Stiffness">
            <Real {STIFFNESS}/></SimpleType></TypeDefinitions><ModelVariables>{variables}
            <ScalarVariable name="offset" valueReference="0" {PARAMETER}><String start="5"/>
            </ScalarVariable></ModelVariables><ModelStructure><Derivatives><Unknown index="12"/>
            <Unknown index="13"/></Derivatives></ModelStructure></fmiModelDescription>"""
    variables = "".join(
        f'<{TYPES_3[kind]} name="{name}" valueReference="{at}" {role} {more.format(x=9, v=10)}/>'
        for at, (name, kind, role, more) in enumerate(VARIABLES)
    )
    return f"""<fmiModelDescription fmiVersion="3.0" modelName="plant" instantiationToken="plant">
        {interfaces}<TypeDefinitions><Float64Type name="Stiffness" {STIFFNESS}/></TypeDefinitions>
        <ModelVariables>{variables}<Float64 name="gain" valueReference="15" {PARAMETER}
        start="2 5"><Dimension start="2"/></Float64></ModelVariables><ModelStructure>
        <ContinuousStateDerivative valueReference="11"/>
        <ContinuousStateDerivative valueReference="12"/><EventIndicator valueReference="13"/>
        </ModelStructure></fmiModelDescription>"""


def pack(fmu: Path, library: Path, version: int, stepping: str = VARIABLE_STEP) -> Path:
    with zipfile.ZipFile(fmu, "w") as archive:
        archive.writestr("modelDescription.xml", description(version, stepping))
        platform = PLATFORMS[library.suffix][version - 2]
        archive.write(library, f"binaries/{platform}/plant{library.suffix}")
    return fmu


def response(times, force, mass, stiffness, damping, brake=0, held=False):
    """Position and acceleration from rest, under a force that is held or linear between samples."""
    damping = damping * (1 + 3 * np.broadcast_to(brake, times.shape))
    states = np.zeros((len(times), 2))
    for at, step in enumerate(np.diff(times)):
        row = np.array([-stiffness, -damping[at], 1, 0]) / mass
        system = np.array([[0, 1, 0, 0], row, [0, 0, 0, 1], [0, 0, 0, 0]])
        slope = 0 if held else (force[at + 1] - force[at]) / step
        states[at + 1] = (expm(system * step) @ [*states[at], force[at], slope])[:2]
    x, v = states.T
    return {"x": x, "a": (force - stiffness * x - damping * v) / mass}
