"""Importing OpenDSS scripts: fault levels against OpenDSS itself, and scripts that must not be executed."""

import pytest

import rig
from rig.errors import InputError

LINE_CODES = """
New Linecode.overhead nphases=3 units=mi basefreq=60
~ rmatrix=(0.46 | 0.16 0.46 | 0.16 0.16 0.46) xmatrix=(1.08 | 0.45 1.08 | 0.45 0.45 1.08)
~ cmatrix=(16 | -4 16 | -4 -4 16)
"""
MASTER = """
Clear
Set DefaultBaseFrequency=60
New Circuit.town basekv=69 pu=1.02 bus1=Grid MVAsc3=900 MVAsc1=800 x1r1=8 x0r0=8  ! A comment.
Redirect Codes\\LINECODES.dss
New Transformer.main phases=3 xhl=7 buses=[grid station] conns=[delta wye] kvs=[69 12.47] kvas=[10000 10000]
~ %loadloss=0.8 wdg=2 tap=1.025
/* New Load.disused bus1=station kv=12.47 kw=9000
*/
New Transformer.ra phases=1 xhl=1 kvas=[2000 2000] buses=[station.1 feeder.1] kvs=[7.2 7.2] taps=[1 1.01]
New Transformer.rb like=ra buses=[station.2 feeder.2]
New Transformer.rc like=ra buses=[station.3 feeder.3]
New Reactor.limiter bus1=feeder bus2=a r=0.02 x=0.5
New Line.trunk bus1=b bus2=a linecode=overhead length=9000 units=ft
New Line.cable bus1=b bus2=c r1=0.2 x1=0.12 r0=0.7 x0=0.4 c1=300 c0=300 length=1 units=km
Line.cable.length=2.5
New Line.tie bus1=c bus2=a linecode=overhead length=1 units=mi
Open Line.tie 2
New Line.lateral phases=1 bus1=b.2 bus2=d.2 length=0.1 units=km c1=0 c0=0
New Load.farm phases=1 bus1=d.2 kv=7.2 kw=0.01
New Loadshape.day npts=2 interval=12 mult=(0.5 1)
New Load.mill bus1=c kv=12.47 conn=delta kw=1500 pf=0.9 daily=day
New Load.homes bus1=b kv=12.47 kw=900 kvar=-100
New Capacitor.bank bus1=b kv=12.47 kvar=600
New Transformer.plant phases=3 xhl=5 buses=[e c] conns=[delta wye] kvs=[4.16 12.47] kvas=[1500 1500]
Solve
"""


@pytest.fixture
def write_script(need, tmp_path):
    need(module="opendssdirect")

    def write_files(extra_commands=""):
        (tmp_path / "codes").mkdir()
        (tmp_path / "codes" / "LineCodes.DSS").write_text(LINE_CODES)
        (tmp_path / "master.dss").write_text(MASTER + extra_commands)
        return tmp_path / "master.dss"

    return write_files


def test_fault_levels_match_opendss(write_script, tmp_path):
    result = rig.import_network(write_script(), tmp_path / "out")
    buses = rig.inspect(result.study_path).metadata["buses"]
    assert {bus["name"] for bus in buses} == {"grid", "station", "feeder", *"abce", "line.tie end"}

    import opendssdirect

    dss = opendssdirect.NewContext()
    (tmp_path / "flat.dss").write_text(MASTER.replace("Redirect Codes\\LINECODES.dss", LINE_CODES))
    for bus in (bus for bus in buses if " " not in bus["name"]):
        name = bus["name"]
        for key, connection in {
            "three_phase_ka": f"phases=3 bus1={name}",
            "phase_to_phase_ka": f"phases=1 bus1={name}.2 bus2={name}.3",
            "phase_to_earth_ka": f"phases=1 bus1={name}.1",
        }.items():
            dss.Text.Command(f'redirect "{tmp_path / "flat.dss"}"')
            dss.Text.Commands([f"new fault.bolted {connection} r=1e-5", "solve mode=direct"])
            dss.Circuit.SetActiveElement("fault.bolted")
            expected_ka = dss.CktElement.CurrentsMagAng()[0] / 1000
            assert bus[key] == pytest.approx(expected_ka, rel=1e-3, abs=1e-3), (name, key)

    changes = "\n".join(result.changes)
    for label in ("Line.lateral", "load_farm", "loadshape is not converted): day", "Transformer.rb"):
        assert label in changes
    assert "disused" not in result.study_path.read_text()


def test_script_commands_are_listed_and_never_executed(write_script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DSS_CAPI_ALLOW_DOSCMD", "1")
    script = write_script(
        "DOScmd echo > shell.txt\nExport voltages out.csv\nSave circuit dir=saved\nSet tracecontrol=yes\n"
        "New Generator.wind bus1=c kv=12.47 kw=100\n~ usermodel=absent.dll debugtrace=yes\n"
        "New Loadshape.dump npts=1 mult=(1) action=dblsave\n"
    )
    changes = "\n".join(rig.import_network(script, "out").changes)
    assert "the command doscmd is not executed" in changes
    assert "generator is not converted): wind" in changes
    assert {path.name for path in tmp_path.iterdir()} == {"codes", "master.dss", "out"}


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("Redirect master.dss", "includes itself"),
        ("Redirect absent.dss", r"master.dss, line 27: .*absent.dss does not exist"),
        ("New Line.x bus1=a bus2=x linecode=absent", r"master.dss, line 27: OpenDSS reports: .*absent"),
        ("New Linecode.x rmatrix=(file=master.dss)", "line 27: a property reads its values from a file"),
        ("New @name", "line 27: new needs an element"),
    ],
)
def test_invalid_script_is_rejected_with_its_line(write_script, tmp_path, commands, message):
    with pytest.raises(InputError, match=message):
        rig.import_network(write_script(commands), tmp_path / "out")
    assert not (tmp_path / "out").exists()
