"""Steps inside the loops of transformers and Lightning."""

import pytest
from support import calls, need_packages, numbers

WINDOW = [2, 3, 4, 5, 6]


@pytest.mark.libraries
class TestLibraries:
    @pytest.fixture
    def gpt(self, kernel):
        need_packages("transformers", "accelerate")
        kernel.run("""
            import transformers
            transformers.logging.set_verbosity_error()
            config = transformers.GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=2)
            gpt = transformers.GPT2LMHeadModel(config)
        """)

    @pytest.mark.parametrize(("options", "steps"), [("", 12), ("--stop", 7)])
    def test_trainer(self, kernel, gpt, options, steps):
        kernel.run("""
            rows = [dict.fromkeys(("input_ids", "labels"), torch.arange(8)) for _ in range(64)]
            trainer = transformers.Trainer(gpt, transformers.TrainingArguments(
                "out", max_steps=12, per_device_train_batch_size=2, gradient_accumulation_steps=2,
                report_to=[], save_strategy="no", disable_tqdm=True, use_cpu=True), train_dataset=rows)
        """)
        summary = kernel.profile("trainer.train()", options)
        assert (summary["step_signal"], numbers(summary)) == ("optimizer", WINDOW)
        assert (calls(kernel, "Optimizer.step"), calls(kernel, "aten::cross_entropy_loss")) == (
            5,
            10,
        )
        assert kernel.value("trainer.state.global_step") == steps

    @pytest.mark.parametrize(("most_steps", "samples"), [(12, 48), (16, 62), (20, 78)])
    def test_a_trainers_set_up_and_its_unused_batch_are_in_no_step(
        self, kernel, gpt, most_steps, samples
    ):
        kernel.run(f"""
            class SlowToStart(transformers.TrainerCallback):
                def on_train_begin(self, *_, **__):
                    time.sleep(1)
            rows = [dict.fromkeys(("input_ids", "labels"), torch.arange(8)) for _ in range(62)]
            trainer = transformers.Trainer(gpt, transformers.TrainingArguments(
                "out", max_steps={most_steps}, per_device_train_batch_size=4, report_to=[],
                save_strategy="no", disable_tqdm=True, use_cpu=True), train_dataset=rows,
                callbacks=[SlowToStart])
        """)
        assert kernel.profile("trainer.train()")["cell"]["samples"] == samples
        assert kernel.value("p.account().set_index('part').total_us['before']") > 990_000
        assert kernel.value("p.history().duration_us[0]") < 990_000

    def test_generate(self, kernel, gpt):
        summary = kernel.profile(
            "gpt.eval().generate(torch.ones(1, 10, dtype=torch.long), max_new_tokens=12)"
        )
        assert (summary["step_signal"], numbers(summary)) == ("forward", WINDOW)
        attention = "p.events().query('name == \"aten::scaled_dot_product_attention\"').shapes"
        assert kernel.value(f"[json.loads(each)[1][2] for each in {attention}]") == [
            12,
            13,
            14,
            15,
            16,
        ]

    @pytest.mark.parametrize(("options", "steps"), [("", 12), ("--stop", 7)])
    def test_lightning(self, kernel, options, steps):
        need_packages("lightning")
        kernel.run("""
            import logging, warnings, lightning
            for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
                logging.getLogger(name).setLevel(logging.ERROR)
            warnings.filterwarnings("ignore", module="lightning")
            class Lit(lightning.LightningModule):
                def __init__(self):
                    super().__init__()
                    self.net = model
                def training_step(self, _, n):
                    return self.net(batch(n)).sum()
                def validation_step(self, _, n):
                    self.net(batch(500))
                def configure_optimizers(self):
                    return opt
            loader = torch.utils.data.DataLoader(range(12))
            trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", logger=False,
                num_sanity_val_steps=10, enable_checkpointing=False, enable_progress_bar=False,
                enable_model_summary=False)
        """)
        summary = kernel.profile("trainer.fit(Lit(), loader, loader)", options)
        assert (summary["step_signal"], kernel.value("iterations(p)")) == ("optimizer", WINDOW)
        assert kernel.value("trainer.global_step") == steps
