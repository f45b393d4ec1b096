<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="2.0" modelName="Heated block" guid="{svpen-heated-block}">
  <CoSimulation modelIdentifier="block" canHandleVariableCommunicationStepSize="true">
    <SourceFiles><File name="block.c"/></SourceFiles>
  </CoSimulation>
  <UnitDefinitions>
    <Unit name="J/K"/><Unit name="W/K"/><Unit name="s"/><Unit name="W"/><Unit name="K"/>
  </UnitDefinitions>
  <ModelVariables>
    <ScalarVariable name="capacity" valueReference="0" causality="parameter" variability="fixed" description="Heat capacity of the block">
      <Real unit="J/K" start="500" min="50" max="5000"/>
    </ScalarVariable>
    <ScalarVariable name="conductance" valueReference="1" causality="parameter" variability="fixed" description="Heat loss to the room">
      <Real unit="W/K" start="1" min="0"/>
    </ScalarVariable>
    <ScalarVariable name="sensor.lag" valueReference="2" causality="parameter" variability="fixed" description="Time constant of the sensor">
      <Real unit="s" start="10" min="1" max="90"/>
    </ScalarVariable>
    <ScalarVariable name="power" valueReference="3" causality="input" description="Heating">
      <Real unit="W" start="0"/>
    </ScalarVariable>
    <ScalarVariable name="room" valueReference="4" causality="input" description="Temperature of the room">
      <Real unit="K" start="293.15"/>
    </ScalarVariable>
    <ScalarVariable name="temperature" valueReference="5" causality="output" description="What the sensor reads">
      <Real unit="K"/>
    </ScalarVariable>
    <ScalarVariable name="loss" valueReference="6" causality="output" description="Heat flow to the room">
      <Real unit="W"/>
    </ScalarVariable>
  </ModelVariables>
  <ModelStructure>
    <Outputs><Unknown index="6"/><Unknown index="7"/></Outputs>
    <InitialUnknowns><Unknown index="6"/><Unknown index="7"/></InitialUnknowns>
  </ModelStructure>
</fmiModelDescription>
