<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="signalling" name="A receptor that phosphorylates a substrate; times in minutes">
    <listOfCompartments>
      <compartment id="cell" spatialDimensions="3" size="1" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="R" compartment="cell" initialConcentration="1" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="pR" compartment="cell" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="S" compartment="cell" initialConcentration="1" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="pS" compartment="cell" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="ligand" value="0" constant="true"/>
      <parameter id="k_turnover" value="0.02" constant="true"/>
      <parameter id="k_activation" value="0.1" constant="true"/>
      <parameter id="k_uptake" value="0.1" constant="true"/>
      <parameter id="k_phos" value="0.1" constant="true"/>
      <parameter id="k_dephos" value="0.1" constant="true"/>
    </listOfParameters>
    <listOfReactions>
      <reaction id="synthesis" reversible="false">
        <listOfProducts><speciesReference species="R" stoichiometry="1" constant="true"/></listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>cell</ci><ci>k_turnover</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="turnover" reversible="false">
        <listOfReactants><speciesReference species="R" stoichiometry="1" constant="true"/></listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>cell</ci><ci>k_turnover</ci><ci>R</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="activation" reversible="false">
        <listOfReactants><speciesReference species="R" stoichiometry="1" constant="true"/></listOfReactants>
        <listOfProducts><speciesReference species="pR" stoichiometry="1" constant="true"/></listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>cell</ci><ci>k_activation</ci><ci>ligand</ci><ci>R</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="uptake" reversible="false">
        <listOfReactants><speciesReference species="pR" stoichiometry="1" constant="true"/></listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>cell</ci><ci>k_uptake</ci><ci>pR</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="phosphorylation" reversible="false">
        <listOfReactants><speciesReference species="S" stoichiometry="1" constant="true"/></listOfReactants>
        <listOfProducts><speciesReference species="pS" stoichiometry="1" constant="true"/></listOfProducts>
        <listOfModifiers><modifierSpeciesReference species="pR"/></listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>cell</ci><ci>k_phos</ci><ci>pR</ci><ci>S</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="dephosphorylation" reversible="false">
        <listOfReactants><speciesReference species="pS" stoichiometry="1" constant="true"/></listOfReactants>
        <listOfProducts><speciesReference species="S" stoichiometry="1" constant="true"/></listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>cell</ci><ci>k_dephos</ci><ci>pS</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
