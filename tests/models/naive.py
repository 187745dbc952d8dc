"""Both models as loops over one dialogue's utterances, written from the papers' equations.

They take only a state dict, and call no layer of torch or of the package. A dialogue is a list of utterances, each a
dict with a speaker and, by feature name, a list of vectors in which None is a masked step.
"""

import math

import torch


def linear(w, name, x):
    return w[f"{name}.weight"] @ x + w.get(f"{name}.bias", 0)


def layer_norm(w, name, x):
    return (x - x.mean()) / (x.var(unbiased=False) + 1e-5).sqrt() * w[f"{name}.weight"] + w[f"{name}.bias"]


def softmax(scores):
    powers = [(score - max(scores)).exp() for score in scores]
    return [power / sum(powers) for power in powers]


def lstm(w, name, steps, suffix=""):
    def p(key):
        return w[f"{name}.{key}_l0{suffix}"]

    h = c = torch.zeros(p("weight_hh").shape[1], dtype=torch.float64)
    states = []
    for x in steps:
        i, f, g, o = (p("weight_ih") @ x + p("bias_ih") + p("weight_hh") @ h + p("bias_hh")).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        states.append(h)
    return states


def gru(w, name, h, x):
    xr, xz, xn = (w[f"{name}.weight_ih"] @ x + w[f"{name}.bias_ih"]).chunk(3)
    hr, hz, hn = (w[f"{name}.weight_hh"] @ h + w[f"{name}.bias_hh"]).chunk(3)
    z = (xz + hz).sigmoid()
    return (1 - z) * (xn + (xr + hr).sigmoid() * hn).tanh() + z * h


def zeros(size):
    return torch.zeros(size, dtype=torch.float64)


def scaled(w, name, x):
    return ((x - w[f"{name}.mean"]) / w[f"{name}.deviation"]).clamp(-10, 10)


def project(w, config, modality, shapes, utterance):
    """None if the utterance lacks the modality."""
    if not any(utterance[shape.name] for shape in shapes):
        return None
    parts = []
    for index, shape in enumerate(shapes):
        name = f"projections.{modality}.readers.{index}"
        steps = [scaled(w, f"{name}.standardize", x) for x in utterance[shape.name]]
        if not steps:
            parts.append(zeros(config.frame_size if shape.sequence else shape.size))
        else:
            parts.append(lstm(w, f"{name}.lstm", steps)[-1] if shape.sequence else steps[0])
    return linear(w, f"projections.{modality}.linear", torch.cat(parts))


def emotion_vector(w, name, u):
    for block in (f"{name}.0", f"{name}.1"):
        # Eq. 1 in full. Its W_q and W_k may be anything, since there is one key.
        w_q, w_k = torch.randn(2, len(u), len(u), dtype=torch.float64)
        (share,) = softmax([(u @ w_q) @ (u @ w_k) / math.sqrt(len(u))])
        a = layer_norm(w, f"{block}.attention_norm", u + share * linear(w, f"{block}.value", u))
        u = layer_norm(w, f"{block}.output_norm", u + linear(w, f"{block}.linear", a).relu())
    return linear(w, f"{name}.4", linear(w, f"{name}.2", u).relu())


def screen(w, role, fact, steps):
    """None if there is no candidate."""
    candidates = [
        linear(w, "commonsense.linear", scaled(w, "commonsense.standardize", x)) for x in steps if x is not None
    ]
    if not candidates:
        return None
    name = f"commonsense.{role}"
    q = linear(w, f"{name}.query", fact)
    shares = softmax([q @ linear(w, f"{name}.key", c) / math.sqrt(len(q)) for c in candidates])
    attended = sum(share * linear(w, f"{name}.value", c) for share, c in zip(shares, candidates, strict=True))
    return linear(w, f"{name}.feed_forward.2", linear(w, f"{name}.feed_forward.0", attended).relu())


def ssean(w, config, inputs, dialogue):
    raw, full = {}, {}
    for m in set(inputs) - {"knowledge"}:
        size = getattr(config, f"{m}_size")
        vectors = [project(w, config, m, inputs[m], utterance) for utterance in dialogue]
        raw[m] = [zeros(size) if u is None else u for u in vectors]
        full[m] = [
            zeros(size + config.emotion_size)
            if u is None
            else torch.cat([emotion_vector(w, f"emotion_vectors.{m}", u), u])
            for u in vectors
        ]

    total = [zeros(config.hidden_size) for _ in dialogue]
    if scene := [full[m] for m in ("text", "video") if m in full]:
        steps = [torch.cat(parts) for parts in zip(*scene, strict=True)]
        ahead, behind = lstm(w, "scene", steps), lstm(w, "scene", steps[::-1], "_reverse")[::-1]
        total = [torch.cat(pair) for pair in zip(ahead, behind, strict=True)]

    if "audio" in inputs or "knowledge" in inputs:
        states = {utterance["speaker"]: zeros(config.hidden_size) for utterance in dialogue}
        for i, utterance in enumerate(dialogue):
            speaker = utterance["speaker"]
            parts = [full["audio"][i]] if "audio" in inputs else []
            if "knowledge" in inputs:
                about = screen(w, "speaker", raw["text"][i], utterance["knowledge"][:4])
                parts.append(zeros(config.knowledge_size) if about is None else about)
            states[speaker] = gru(w, "speakers.speaker", states[speaker], torch.cat(parts))
            total[i] = total[i] + states[speaker]
            if "knowledge" in inputs and i + 1 < len(dialogue) and (listener := dialogue[i + 1]["speaker"]) != speaker:
                about = screen(w, "listener", raw["text"][i + 1], utterance["knowledge"][4:])
                if about is not None:
                    states[listener] = gru(w, "speakers.listener", states[listener], about)
    return torch.stack([linear(w, "classifier", vector) for vector in total])


def m2er(w, config, inputs, dialogue):
    modalities = [m for m in ("text", "audio", "video") if m in inputs]
    rows = {m: [project(w, config, m, inputs[m], utterance) for utterance in dialogue] for m in modalities}
    logits = []
    for i in range(len(dialogue)):
        fused, scores = [], []
        for m in (m for m in modalities if rows[m][i] is not None):
            parts = [rows[m][i]]
            for other in (o for o in modalities if o != m):
                keys = [j for j in range(len(dialogue)) if rows[m][j] is not None and rows[other][j] is not None]
                shares = softmax([rows[m][i] @ rows[other][j] for j in keys])
                parts.append(sum(share * rows[m][j] for share, j in zip(shares, keys, strict=True)) * rows[m][i])
            fused.append(linear(w, f"interactions.{m}", torch.cat(parts)).tanh())
            scores.append(linear(w, f"importances.{m}", fused[-1]).tanh())
        mixture = sum((b * f for b, f in zip(softmax(scores), fused, strict=True)), zeros(config.hidden_size))
        logits.append(linear(w, "classifier", mixture))
    return torch.stack(logits)
