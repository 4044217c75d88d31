import csv

from gliobench.reporting.text_tables import TextTable

TABLE = TextTable(["Case", "Gain"], [["<script>", "-0.5"], ["a|b", "+1.0"], ["=1+1", ""], [r"\input{x}_50%", "2"]])


def test_markdown():
    assert TABLE.markdown().splitlines()[1:5] == [
        "| --- | ---: |",
        r"| \<script\> | -0.5 |",
        r"| a\|b | +1.0 |",
        "| =1+1 | - |",
    ]


def test_csv_keeps_numbers_numbers_and_formulas_text():
    assert list(csv.reader(TABLE.csv().splitlines()))[1:4] == [["<script>", "-0.5"], ["a|b", "+1.0"], ["'=1+1", ""]]


def test_latex():
    assert TABLE.latex().splitlines()[4:8] == [
        r"\textless{}script\textgreater{} & $-$0.5 \\",
        r"a\textbar{}b & +1.0 \\",
        r"=1+1 & - \\",
        r"\textbackslash{}input\{x\}\_50\% & 2 \\",
    ]
