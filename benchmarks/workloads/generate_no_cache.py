# generate() on a model whose cache was turned off for fine-tuning, and never turned on again.
# Answer: no-kv-cache

# %%
import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.set_num_threads(1)
config = GPT2Config(
    vocab_size=1000, n_embd=128, n_layer=3, n_head=4, bos_token_id=0, eos_token_id=0
)
model = GPT2LMHeadModel(config).eval()
model.generation_config.use_cache = False  # planted, blame
prompt = torch.randint(1, 1000, (1, 64))

# %%
tokens = model.generate(prompt, min_new_tokens=200, max_new_tokens=200, pad_token_id=0)  # blame
