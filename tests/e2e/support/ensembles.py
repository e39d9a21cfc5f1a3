"""Writes the configs of ensembles."""


def port(name, dims="3", dtype="FP32", more=""):
    return f'{{ name: "{name}" data_type: TYPE_{dtype} dims: [{dims}] {more} }}'


def step(model, reads, writes, version=-1):
    """`reads` and `writes` map the model's tensors to the ensemble's. A lone name stands for x, or for y."""
    maps = {"input_map": reads, "output_map": writes}
    text = f'model_name: "{model}" model_version: {version}'
    for (field, given), usual in zip(maps.items(), "xy", strict=True):
        for key, value in ({usual: given} if isinstance(given, str) else given).items():
            text += f' {field} {{ key: "{key}" value: "{value}" }}'
    return f"{{ {text} }}"


def ensemble(*steps, inputs=None, outputs=None, max_batch_size=8):
    """Step N is on line N + 1."""
    inputs, outputs = ", ".join(inputs or [port("x")]), ", ".join(outputs or [port("y")])
    head = f'platform: "ensemble" max_batch_size: {max_batch_size} input [{inputs}] output [{outputs}]'
    return head + " ensemble_scheduling { step [\n" + ",\n".join(steps) + "\n] }"


def chain(*models, **options):
    """Takes x through each model, to y."""
    names = ["x", *(f"t{i}" for i in range(1, len(models))), "y"]
    return ensemble(*map(step, models, names, names[1:]), **options)


def successes(server, model):
    return server.client.stats(model)["inference_stats"]["success"]["count"]
