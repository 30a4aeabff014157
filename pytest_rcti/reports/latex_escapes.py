"""Conversion of any text to ASCII LaTeX that pdfTeX compiles without a package."""

# ruff: noqa: RUF001 (the keys are the non-ASCII characters themselves)
import re
import unicodedata

_GREEK_LETTERS = {
    **dict(zip("αβγδζηθικλμνξπρστυχψω", (
        *("alpha", "beta", "gamma", "delta", "zeta", "eta", "theta", "iota", "kappa", "lambda"),
        *("mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "chi", "psi", "omega"),
    ), strict=True)),
    **{"ε": "varepsilon", "ϵ": "epsilon", "φ": "varphi", "ϕ": "phi", "ς": "varsigma"},
    **{"Γ": "Gamma", "Δ": "Delta", "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi"},
    **{"Σ": "Sigma", "Υ": "Upsilon", "Φ": "Phi", "Ψ": "Psi", "Ω": "Omega"},
}  # fmt: skip
_MATH_SYMBOLS = {
    **{"ℓ": "ell", "∞": "infty", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "±": "pm"},
    **{"×": "times", "÷": "div", "·": "cdot", "→": "rightarrow", "←": "leftarrow", "∈": "in"},
    **{"∇": "nabla", "∂": "partial", "√": "surd", "‖": "|", "∆": "Delta"},
}
_LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l"}
# By the combining character of a decomposed letter.
_ACCENTS = {
    **{"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u"},
    **{"\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0327": "c"},
}
# tabulate's own escaping omits [, *, |, quotes and ligatures.
_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # After the \\ that ends a row, these two would be parsed as its arguments.
    **{character: f"{{{character}}}" for character in "[*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r'\texttt{"}',
    "µ": r"\textmu{}",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "−": r"\ensuremath{-}",
    "°": r"\ensuremath{^\circ}",
    **{character: f"\\{name}{{}}" for character, name in _LETTERS.items()},
    **{
        character: rf"\ensuremath{{\{name}}}"
        for character, name in (_GREEK_LETTERS | _MATH_SYMBOLS).items()
    },
}
_SCRIPT_COMMANDS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}
_LIGATURE = re.compile(r"([-',])(?=\1)")


def escape_text(text: str) -> str:
    """Return `text` as LaTeX. A character that LaTeX's base fonts lack becomes its code point."""
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return _LIGATURE.sub(r"\1{}", escaped)


def escape_comment(text: str) -> str:
    """Return `text` with only its non-ASCII characters converted."""
    return "".join(char if char.isascii() else _escape_character(char) for char in text)


def _escape_character(character: str) -> str:
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    decomposed = unicodedata.normalize("NFKD", character)
    if command := _SCRIPT_COMMANDS.get(unicodedata.decomposition(character).partition(" ")[0]):
        return rf"\{command}{{{escape_text(decomposed)}}}"
    base, accent = decomposed[0], _ACCENTS.get(decomposed[1:])
    if accent and base.isascii() and base.isalpha():
        return rf"\{accent}{{{base}}}"
    if decomposed != character and all(part.isascii() or part in _ESCAPES for part in decomposed):
        return "".join(_ESCAPES.get(part, part) for part in decomposed)
    return f"(U+{ord(character):04X})"
