"""The words for common mistakes that operators reveal."""

from __future__ import annotations

from profmagic._analysis.findings.catalogue.template import SAVING, Entries, Entry

_GRAPH = (
    "Autograd notes {nodes:count(operator)}{saving:per_step}[ {place:place}] for a backward pass "
    "that never comes.[ Their results hold up to {held:size} at once.]"
)
_PADDING = (
    "{share:.0%} of the positions are padding[ {place:place}]. Batches are up to {length:,} long, "
    "while their sequences have {usual:,.0f} tokens on average and {longest:,} at most." + SAVING
)
_ONE_FUNCTION = (
    "[{uses_jit:if}Move this into the function that you jit, so that one call does the whole step"
    "|Put the whole step into one function, and decorate it with @jax.jit]"
    "[{is_transformed:if}. jax.jit goes outermost, as in jax.jit(jax.grad(loss))]."
)

ENTRIES: Entries = {
    ("anomaly-detection", ""): Entry(
        "by saving",
        "Anomaly detection is on",
        "[{is_the_switch:if}It is set {place:place}. ]Autograd notes the Python stack for "
        "each of {nodes:count(node)}{saving:per_step}, and checks {checks:count(gradient)} for NaN"
        "[{is_the_switch:if}| {place:place}|].",
        "It is meant for finding a NaN. [{is_the_switch:if}Take it out of that line|Take out "
        "detect_anomaly wherever it is set]. set_detect_anomaly(True) lasts for the whole kernel, "
        "so run torch.autograd.set_detect_anomaly(False) once.",
    ),
    ("needless-gradients", "all"): Entry(
        "warning",
        "Gradients are prepared, but never computed",
        _GRAPH + SAVING,
        "[{turns_some_off:if}Gradients are turned off elsewhere in your code, but not here. "
        "Do the same for this call.|Run it under `with torch.no_grad():` or "
        "torch.inference_mode().[{calls_eval:if} model.eval() does not turn gradients off.]]",
    ),
    ("needless-gradients", "some"): Entry(
        "info",
        "A part of the step prepares gradients that are never computed",
        _GRAPH + SAVING,
        "Run that part under `with torch.no_grad():`. Calling .detach() on its result is too "
        "late, as the graph is built by then.",
    ),
    ("needless-gradients", "evaluation"): Entry(
        "warning",
        "The evaluation runs with gradients on",
        "The model is called {place:place} after eval(), with no no_grad() around it and no "
        "backward pass. That line takes {spent_us:duration}, or {share:.0%} of the cell. It lies "
        "outside the recorded steps, so how much of that goes on the graph is unknown.",
        "Run the evaluation under `with torch.no_grad():`, which also needs less memory. "
        "model.eval() does not turn gradients off.",
    ),
    ("needless-gradients", "never-applied"): Entry(
        "by saving",
        "Gradients are computed for parameters that are not trained",
        "By size, {share:.0%} of the gradients are for parameters that no optimizer updates in the "
        "recorded steps.[ They are computed {place:place}.]",
        "Freeze the layers that you do not train, with layer.requires_grad_(False). Leaving them "
        "out of the optimizer is not enough.",
    ),
    ("small-batch", ""): Entry(
        "by saving",
        "The batches are very small",
        "The model gets {batch:count(sample)} at a time[ {place:place}]. Each of the "
        "{calls:count(operator)} in a step costs nearly as much as it would for {better}.",
        "[{has_loader:if}Raise the batch size to|Stack the samples into batches of] {better} or "
        "so, if they fit in memory.[{trains:if} That makes fewer updates, so you may need a higher "
        "learning rate.]",
    ),
    ("no-kv-cache", ""): Entry(
        "warning",
        "Generation runs the whole sequence again for each new token",
        "The model runs without a cache[ {place:place}]. Each pass is one token longer than the "
        "last, from {shortest:,} to {longest:,} in the recorded steps, and works out all earlier "
        "keys and values again. That work grows with the sequence." + SAVING,
        "[{is_switched_off:if}Change use_cache=False to use_cache=True."
        "|{in_transformers:if}[{calls_generate:if}Pass use_cache=True to generate(); the model's "
        "configuration may have it off.|Use model.generate(), or call the model with "
        "use_cache=True and then give it only the new token and its past_key_values.]"
        "|Keep each attention layer's keys and values (a KV cache), and give the model only the "
        "new token.]",
    ),
    ("not-jitted", "eager"): Entry(
        "by saving",
        "JAX runs the step one operation at a time",
        "At least {calls:count(operation)} a step run outside jax.jit[ {place:place}]. Dispatching "
        "them from Python takes {dispatching:share}, in which nothing is computed.",
        _ONE_FUNCTION,
    ),
    ("not-jitted", "transformed"): Entry(
        "by saving",
        "JAX transforms a function again in every step",
        "A transformation such as jax.grad or jax.vmap runs outside jax.jit[ {place:place}]. That "
        "takes {dispatching:share} in Python, in which nothing is computed.",
        _ONE_FUNCTION,
    ),
    ("mostly-padding", "too-long"): Entry(
        "warning",
        "The batches are mostly padding",
        _PADDING,
        "Pad each batch only to its own longest sequence. With a Hugging Face tokenizer, that is "
        'padding="longest" or DataCollatorWithPadding, in place of padding="max_length".',
    ),
    ("mostly-padding", "uneven"): Entry(
        "info",
        "The batches are mostly padding",
        _PADDING,
        "A few long sequences set each batch's length. Batch sequences of like length together, "
        "or truncate the longest.",
    ),
}
