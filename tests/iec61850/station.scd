<?xml version="1.0" encoding="UTF-8"?>
<SCL xmlns="http://www.iec.ch/61850/2003/SCL" version="2007" revision="B">
  <Header id="station"/>
  <Communication>
    <SubNetwork name="ProcessBus">
      <ConnectedAP iedName="MU1" apName="P1">
        <SMV ldInst="MU01" cbName="MSVCB01">
          <Address>
            <P type="MAC-Address">01-0C-CD-04-00-1A</P><P type="APPID">401A</P>
            <P type="VLAN-ID">00A</P><P type="VLAN-PRIORITY">6</P>
          </Address>
        </SMV>
      </ConnectedAP>
      <ConnectedAP iedName="RELAY" apName="P1">
        <GSE ldInst="PROT" cbName="gcbTrip">
          <Address><P type="MAC-Address">01-0C-CD-01-00-2B</P><P type="APPID">002B</P></Address>
        </GSE>
      </ConnectedAP>
    </SubNetwork>
  </Communication>
  <IED name="MU1">
    <AccessPoint name="P1"><Server><LDevice inst="MU01">
      <LN0 lnClass="LLN0" inst="" lnType="Zero">
        <SampledValueControl name="MSVCB01" smvID="BAY1MU0101" confRev="7" smpRate="4800" smpMod="SmpPerSec" nofASDU="2"/>
      </LN0>
    </LDevice></Server></AccessPoint>
  </IED>
  <IED name="RELAY">
    <AccessPoint name="P1"><Server><LDevice inst="PROT">
      <LN0 lnClass="LLN0" inst="" lnType="Zero">
        <DataSet name="Outputs">
          <FCDA ldInst="PROT" lnClass="PDIS" lnInst="1" doName="Op" daName="q" fc="ST"/>
          <FCDA ldInst="PROT" lnClass="PDIS" lnInst="1" doName="Op" daName="general" fc="ST"/>
          <FCDA ldInst="PROT" lnClass="PTRC" lnInst="1" doName="Tr" fc="ST"/>
        </DataSet>
        <GSEControl name="gcbTrip" datSet="Outputs" confRev="3" appID="Trip"/>
      </LN0>
      <LN lnClass="PTRC" inst="1" lnType="TripConditioning"/>
    </LDevice></Server></AccessPoint>
  </IED>
  <DataTypeTemplates>
    <LNodeType id="TripConditioning" lnClass="PTRC"><DO name="Tr" type="Activation"/></LNodeType>
    <DOType id="Activation" cdc="ACT">
      <DA name="d" fc="DC" bType="VisString255"/>
      <DA name="general" fc="ST" bType="BOOLEAN"/>
      <DA name="phsA" fc="ST" bType="BOOLEAN"/>
      <DA name="q" fc="ST" bType="Quality"/>
    </DOType>
  </DataTypeTemplates>
</SCL>
