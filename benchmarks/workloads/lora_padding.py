# LoRA with peft, on short texts that are all padded to the model's full length.
# Answer: mostly-padding

# %%
import torch
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM

torch.set_num_threads(1)
config = LlamaConfig(
    vocab_size=500,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
    max_position_embeddings=160,
    pad_token_id=0,
)
lora = LoraConfig(r=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
model = get_peft_model(LlamaForCausalLM(config), lora)
texts = [torch.randint(1, 500, (int(length),)) for length in torch.randint(16, 40, (400,))]


def collate(rows):
    length = config.max_position_embeddings  # planted, blame
    # twin: length = max(len(row) for row in rows)
    ids = torch.stack([torch.nn.functional.pad(row, (0, length - len(row))) for row in rows])
    labels = ids.masked_fill(ids == 0, -100)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


loader = DataLoader(texts, batch_size=8, shuffle=True, collate_fn=collate)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)

# %%
model.train()
for batch in loader:  # blame
    loss = model(**batch).loss  # blame
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
