"""Mathematical text for streams whose encoding lacks its symbols, such as Windows' cp1252."""

import unicodedata

SPELLED = {"≤": "<=", "≥": ">=", "−": "-", "–": "-", "±": "+/-", "×": "x", "·": "*", "‖": "||", "∞": "inf"}
SPELLED |= {"ᵀ": "'", "⁻": "^-", "²": "^2", "λ": "lambda", "\N{COMBINING DOT ABOVE}": "_dot"}


def printable(text: str, encoding: str) -> str:
    """`text`, with each character that the encoding lacks spelled out."""
    lacking = {symbol for symbol in set(text) if not symbol.encode(encoding, "ignore")}
    return text.translate({ord(symbol): _spelled(symbol) for symbol in lacking})


def _spelled(symbol: str) -> str:
    if symbol in SPELLED:
        return SPELLED[symbol]
    if symbol.isascii():
        return symbol
    if (plain := unicodedata.normalize("NFKD", symbol)) != symbol:
        return "".join(map(_spelled, plain))
    name = unicodedata.name(symbol, "")
    if name.startswith("GREEK"):
        return name.split()[-1].title() if symbol.isupper() else name.split()[-1].lower()
    return "" if unicodedata.combining(symbol) else symbol.encode("ascii", "backslashreplace").decode()
