"""Lists a command's flags by purpose, with an example for each group."""

from __future__ import annotations

import click

_TOPICS = {
    "Files and formats": ("destination target_format source_format function stage plugin", "-o model.tosa"),
    "Shapes and cuts": ("shapes dims constants inputs outputs fixed_size", "-o m.tosa --dim batch=1 --outputs logits"),
    "Quantising": (
        "quantize calibration min_snr keep_float integer_io npu",
        "-o m.tosa --quantize int8 --calibration samples.npz --npu ethos-u55",
    ),
    "Precision and compressed weights": (
        "precision weights block_size dequantize requantize",
        "-o M.mlpackage --precision fp16 --weights int4",
    ),
    "The interface that an app sees": (
        "images mean std labels classifier kv_cache io_layout rename metadata",
        "-o Pets.mlpackage --image pixels --mean 0.5 --std 0.5 --labels labels.txt",
    ),
    "The target's version": ("opset deployment_target", "-o M.mlpackage --deployment-target ios17"),
    "Verifying and reporting": (
        "verify data seed rtol atol port_map compute_units save_divergence report quiet",
        "-o m.tosa --verify --data samples.npz --report report.html",
    ),
}
"""Each title has the keywords of its flags, and the end of a command that uses them."""


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {each.name: row for each in self.get_params(ctx) if (row := each.get_help_record(ctx))}
        for title, (keywords, example) in _TOPICS.items():
            with formatter.section(title):
                formatter.write_dl([rows.pop(keyword) for keyword in keywords.split() if keyword in rows])
                formatter.write(f"\n  Example: irbridge convert model.onnx {example}\n")
        with formatter.section("Other options"):
            formatter.write_dl(list(rows.values()))
