"""Files with a long preamble, as potentiostats and loggers write them. All are made up."""

import re

import numpy as np
import pytest

from svpen_core import InputError, read_table


def rows(form, count):
    return "".join(form.format(n=n, t=0.5 * n, y=1.25 + n / 64) + "\n" for n in range(count))


def ec_lab(count):
    settings = "".join(
        f"{name:<20}" + "".join(f"{value:<20}" for value in values) + "\n"
        for name, *values in [
            ("Ns", 0, 1, 2),
            ("Set I/C", "I", "I", "I"),
            ("Is", "0.000", "5.000", "-5.000"),
            ("t1 (h:m:s)", "0:00:10.0000", "1:00:0.0000", "1:00:0.0000"),
            *((f"dE{n} (mV)", "10.00", "5.00", f"{n}.00") for n in range(40)),
        ]
    )
    return (
        "EC-Lab ASCII FILE\nNb header lines : 58\n\nGalvanostatic Cycling\n\n"
        "Run on channel : 3 (SN 4711)\nEwe ctrl range : min = -2.50 V, max = 2.50 V\n"
        "Acquisition started on : 03/14/2024 10:15:02\nElectrode surface area : 0.196 cm²\n"
        f"{settings}\nNumber of loops : 1\nLoop 0 from point number 0 to 299\n\n"
        "mode\tox/red\terror\ttime/s\tEwe/V\t<I>/mA\tcycle number\t\n"
    ) + rows("2\t1\t0\t{t:.15E}\t{y:.7E}\t5.0000000E+000\t1.000000000000000E+000", count)


def gamry(count, before=""):
    settings = "".join(
        f"VLIMIT{n}\tQUANT\t{n}.00000E-001\tScan Limit &{n} (V)\n" for n in range(45)
    )
    return (
        "EXPLAIN\nTAG\tCV\nTITLE\tLABEL\tCyclic Voltammetry\tTest &Identifier\n"
        f"DATE\tLABEL\t3/14/2024\tDate\nNOTES\tNOTES\t1\t&Notes...\n\t\n{settings}{before}"
        f"EOC\tQUANT\t0.2071\tOpen Circuit (V)\nCURVE\tTABLE\t{count}\n"
        "\tPt\tT\tVf\tIm\tIERange\tOver\n\t#\ts\tV vs. Ref.\tA\t#\tbits\n"
    ) + rows("\t{n}\t{t}\t{y:.6E}\t1.0E-006\t7\t...........", count)


def gamry_after_rest(count):
    heading = "OCVCURVE\tTABLE\t12\n\tPt\tT\tVf\tVm\tAch\tOver\n\t#\ts\tV vs. Ref.\tV\tV\tbits\n"
    return gamry(count, heading + rows("\t{n}\t{t}\t0.2\t0.2\t0.001\t...........", 12))


def ch_instruments(count):
    peaks = "".join(
        f"Segment {n}:\nEp = 0.25{n}V\nip = -1.23e-5A\nAh = -2.1e-5C\n\n" for n in range(9)
    )
    return (
        "Mar. 14, 2024   10:15:02\nCyclic Voltammetry\nInstrument Model:  CHI660E\n\n"
        "Init E (V) = 0\nHigh E (V) = 0.6\nScan Rate (V/s) = 0.1\nSegment = 9\n"
        f"Sensitivity (A/V) = 1e-5\n\n{peaks}Time/s, Potential/V\n\n"
    ) + rows("{t:.3f}, {y:.6e}", count)


def channel_list(count):
    channels = "".join(
        f"{100 + n},Oven {n},Temp (Type K),0.0,1.0,{n}.5,C,False\n" for n in range(20)
    )
    return (
        "Name:,Data Instr 1\nAcquisition Date:,3/14/2024 10:15:02 AM\nTotal Channels:,20\n"
        f"Channel,Name,Function,Range,Gain,Offset,Label,Alarm\n{channels}"
        "Scan  Control:,Start Action:,Immediately,Stop Action:,User Terminated\n"
        "Scan,Time (s),Oven (C),Alarm 101\n"
    ) + rows("{n},{t},{y},0", count)


def labview(count):
    return (
        "LabVIEW Measurement\t\nWriter_Version\t2\nReader_Version\t2\nSeparator\tTab\n"
        "Decimal_Separator\t.\nDate\t2024/03/14\nTime\t10:15:02.25\n***End_of_Header***\t\n\t\n"
        f"Channels\t2\t\t\nSamples\t{count}\t{count}\t\nDate\t2024/03/14\t2024/03/14\t\n"
        "Time\t10:15:02.25\t10:15:02.25\t\nY_Unit_Label\tVolts\tVolts\t\n"
        "X0\t0.0000E+0\t0.0000E+0\t\nDelta_X\t0.5\t0.5\t\n***End_of_Header***\t\t\t\n"
        "X_Value\tVoltage\tCurrent\tComment\n"
    ) + rows("{t:.6f}\t{y:.6f}\t0.100000", count)


def oscilloscope(count):
    settings = "".join(f"Setting {chr(65 + n)},{n}.5e-3\n" for n in range(26))
    return f"Model,MSO54\nFirmware,1.8\n\n{settings}Label,\nTIME,CH1\n" + rows("{t},{y}", count)


def calibrated(count):
    table = "".join(f"{n};{0.1 * n:.1f};1.0\n" for n in range(1, 17))
    return (
        f"Logger;DL-16\nCalibration\nChannel;Offset;Gain\n{table}\nData\nt (s);Level (m);Flag\n"
    ) + rows("{t};{y};0", count)


def summarised(count):
    return (
        "Serial number: 12345\n\nStatistics\n,Level,Flow\nMinimum,1.25,0\nMaximum,9.5,3\nMean,4,1\n"
        + "".join(f"Alarm {n},{n}.0,{n + 1}.0\n" for n in range(30))
        + "\nTime,Level,Flow\n"
        + rows("{t},{y},3", count)
    )


def campbell(count):
    return (
        '"TOA5","Mast","CR1000","1234","CR1000.Std.32","CPU:mast.CR1","5555","Hourly"\n'
        '"TIMESTAMP","RECORD","Elapsed","Wind"\n"TS","RN","seconds","meters/second"\n'
        '"","","Smp","Avg"\n'
    ) + rows('"2024-03-14 10:15:00",{n},{t},{y}', count)


def numbered_channels(count):
    return labview(count).replace("Voltage\tCurrent", "V1\tV2")


EXPORTS = [
    (campbell, "elapsed", "wind"),
    (numbered_channels, "X_Value", "V1"),
    (ec_lab, "time", "Ewe"),
    (gamry, "T", "Vf"),
    (ch_instruments, "time", "potential"),
    (channel_list, "time", "oven"),
    (labview, "X_Value", "voltage"),
    (oscilloscope, "time", "CH1"),
    (summarised, "time", "level"),
]


@pytest.mark.parametrize("count", [60, 3000])
@pytest.mark.parametrize(("export", "axis", "value"), EXPORTS)
def test_the_table_below_a_long_preamble_is_found(tmp_path, export, axis, value, count):
    (tmp_path / "export.txt").write_text(export(count), "cp1252", newline="\r\n")
    table = read_table(tmp_path / "export.txt")
    assert table.column(axis) == pytest.approx(0.5 * np.arange(count))
    assert table.column(value) == pytest.approx(1.25 + np.arange(count) / 64)


@pytest.mark.parametrize("count", [12, 60, 3000])
def test_decimal_commas_below_a_preamble(tmp_path, count):
    (tmp_path / "export.mpt").write_text(ec_lab(count).replace(".", ","), "cp1252")
    assert read_table(tmp_path / "export.mpt").column("Ewe")[:2] == pytest.approx([1.25, 1.265625])


@pytest.mark.parametrize("count", [8, 12, 60, 3000])
@pytest.mark.parametrize(
    ("export", "axis", "value"),
    [*EXPORTS, (gamry_after_rest, "T", "Vf"), (calibrated, "t", "level")],
)
def test_where_the_preamble_outweighs_it_the_message_names_skip(
    tmp_path, export, axis, value, count
):
    (file := tmp_path / "export.txt").write_text(export(count), "utf-8")
    try:
        values = read_table(file).column(value)
    except InputError as error:
        values = read_table(file, skip=int(re.search(r"skip = (\d+)", str(error))[1])).column(value)
    assert values == pytest.approx(1.25 + np.arange(count) / 64)
