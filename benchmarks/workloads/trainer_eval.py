# Hugging Face's Trainer, told to evaluate by steps. It then does so whenever it logs.
# Answer: time-outside-steps or stalls

# %%
import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

torch.set_num_threads(1)
config = BertConfig(
    vocab_size=1000,
    hidden_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=128,
)
rows = [{"input_ids": torch.randint(1, 1000, (32,)), "labels": n % 2} for n in range(1200)]
args = TrainingArguments(
    "out",
    num_train_epochs=1,
    per_device_train_batch_size=16,
    logging_steps=5,
    eval_strategy="steps",  # planted
    # twin: eval_strategy="epoch",
    save_strategy="no",
    report_to=[],
    use_cpu=True,
)
model = BertForSequenceClassification(config)
trainer = Trainer(model, args, train_dataset=rows[:880], eval_dataset=rows[880:])

# %%
trainer.train()  # blame
