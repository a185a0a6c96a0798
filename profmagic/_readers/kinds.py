"""What kind of work a name stands for. Vendors spell the same words in different ways."""

from __future__ import annotations

import re
from functools import lru_cache

from profmagic._trace.meanings import Category
from profmagic._trace.names import short_name

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Autograd's nodes and ranges are named after the operators that they call.
_AROUND_WORK = re.compile(r"autograd::|[\w:]*Backward\d+$|ProfilerStep#|Optimizer\.|enumerate\(")

# Whole words, or with a star the start of one. The first line with a match decides.
_WORDS = (
    (Category.ELEMENTWISE, "triton poi"),
    (Category.REDUCTION, "triton red, triton per, vector norm, foreach norm, lp norm, aten norm"),
    (Category.LAYOUT, "nchw to, nhwc to, trans data, tensor transform, batched transpose"),
    (Category.ATTENTION, "attention, attn, flash, fmha, sdpa, mha, mla"),
    (Category.RECURRENT, "lstm*, gru, rnn"),
    (Category.NORMALIZATION, "norm, batchnorm, layernorm, rmsnorm, bn, softmax, soft max"),
    (
        Category.CONVOLUTION,
        "conv, convolution*, convolve, fprop, dgrad, wgrad, winograd*, scudnn, igemm, im col, "
        "im d col, col im, fft",
    ),
    (
        Category.MATMUL,
        "mm, bmm, addmm, baddbmm, mv, addmv, matmul, mat mul, gemm*, [a-z]gemm*, gemv*, nvjet, "
        "cijk, aten linear, dot, einsum, triton tem, split kreduce, wv split",
    ),
    (
        Category.INDEXING,
        "index*, gather*, scatter*, embedding*, take, masked select, nonzero, sort, topk, top k, "
        "unique, one hot, bucketize, searchsorted, jagged, cache, dynamic update",
    ),
    (Category.ELEMENTWISE, "clamp*, foreach, multi tensor"),
    (
        Category.REDUCTION,
        "sum, mean, reduce*, reduction, pool*, max, min, amax, amin, argmax, argmin, var, std, "
        "prod, all, any, cumsum, scan, loss, entropy, input fusion, bias add grad",
    ),
    # XLA names a fusion after its parts, and a broadcast or a conversion in one moves no data.
    (Category.ELEMENTWISE, "(add|subtract|multiply|divide|maximum|minimum) (\\w+ ){0,9}fusion"),
    (
        Category.LAYOUT,
        "copy, memcpy, tensor move, cat, concat*, stack, transpose, t, permute, contiguous, clone, "
        "view, reshape, to, cast, convert, pad*, slice, select, narrow, split, chunk, unbind, "
        "expand, broadcast*, repeat, tile, strided, squeeze, unsqueeze, flatten, flip, roll",
    ),
    (
        Category.ELEMENTWISE,
        "elementwise, eigen meta, loop, add*, sub, rsub, mul*, div*, neg, pow*, square, sqrt, "
        "rsqrt, exp, log, abs, sign, sin, cos, tanh, erf, sigmoid, relu*, gelu, silu, elu, swish, "
        "swiglu, hard*, threshold, act, activation, where, masked fill, fill*, zero*, ones, eq, "
        "ne, lt, le, gt, ge, greater, less, equal, maximum, minimum, logical, bitwise, lerp, "
        "reciprocal, round, floor, ceil, dropout, drop out, bernoulli, uniform, normal, rand*, "
        "arange, adam*, sgd, apply, assign, scale, quant*, rope, rotary, upsample, tril, triu, "
        "isnan, isfinite",
    ),
)
_PATTERNS = [
    (category, re.compile(rf"\b({words.replace('*', '[a-z]*').replace(', ', '|')})\b"))
    for category, words in _WORDS
]


@lru_cache(8192)
def category_of(name: str) -> Category:
    if _AROUND_WORK.match(name):
        return Category.OTHER
    words = " ".join(_WORD.findall(short_name(name))).lower()
    return next((each for each, pattern in _PATTERNS if pattern.search(words)), Category.OTHER)
