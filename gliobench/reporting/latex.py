"""Text that stays text in LaTeX, and boxes that stay on the page."""

import re
import unicodedata

_SYMBOLS = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # at the start of a row, they would be arguments of its `\\`
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "`": r"\`{}",
    "±": r"$\pm$",
    "\u00d7": r"$\times$",
    "†": r"$\dagger$",
}
# What pdfLaTeX sets without a package. Any other letter would stop it.
_ACCENTED = (
    "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßćčďěğłńňőœřśşšťůűźżž"
    "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝĆČĎĚĞŁŃŇŐŒŘŚŞŠŤŮŰŹŻŽ\u2013\u2014\u2018\u2019\u201c\u201d"
)
_GREEK = re.compile(
    "GREEK SMALL LETTER (ALPHA|BETA|GAMMA|DELTA|EPSILON|ETA|THETA|KAPPA|LAMDA|MU|PI|RHO|SIGMA|TAU|PHI|PSI|OMEGA)"
)
_LONGEST_WORD = 16


def latex_text(text: str) -> str:
    """`text` on one line, with nothing in it that LaTeX would act on."""
    letters = unicodedata.normalize("NFC", " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", "".join(map(_letter, letters)))


def latex_prose(text: str) -> str:
    """The same for running text, where a line may also break inside a long name or setting."""

    def breakable(word: str) -> str:
        if len(word) <= _LONGEST_WORD:
            return latex_text(word)
        parts = re.findall(rf"[^._=/:,-]{{1,{_LONGEST_WORD}}}[._=/:,-]?|.", word)
        return r"\allowbreak{}".join(map(latex_text, parts))

    return " ".join(map(breakable, re.split(r"\s+", text))).replace(r" \%", r"\,\%")


def fitted(tabulars: list[str], max_height: str = "") -> str:
    """The tabulars, one below the other. With graphicx loaded, they are shrunk if they would overrun the line."""
    limits = [r"\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi"]
    if max_height:
        limits.append(rf"\ifdim\dimexpr\ht0+\dp0>{max_height}\sbox0{{\resizebox*{{!}}{{{max_height}}}{{\usebox0}}}}\fi")
    body = "\\\\ \\addlinespace\n".join(tabular.rstrip() for tabular in tabulars)
    if len(tabulars) > 1:
        body = f"\\begin{{tabular}}{{@{{}}l@{{}}}}\n{body}\n\\end{{tabular}}"
    return "\n".join([r"{\sbox0{%", body + "}%", r"\ifdefined\resizebox", *limits, r"\fi\noindent\usebox0\par}", ""])


def _letter(char: str) -> str:
    if char in _SYMBOLS:
        return _SYMBOLS[char]
    if (char.isascii() and char.isprintable()) or char in _ACCENTED:
        return char
    if greek := _GREEK.fullmatch(unicodedata.name(char, "")):
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return f"(U+{ord(char):04X})"
