"""Layouts, windows, expressions and problems: plain values that know nothing of LLVM or threads."""
