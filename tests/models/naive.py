"""The models as loops over one dialogue's utterances, written from the papers' equations.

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


def both_ways(w, name, steps):
    ahead, behind = lstm(w, name, steps), lstm(w, name, steps[::-1], "_reverse")[::-1]
    return [torch.cat(pair) for pair in zip(ahead, behind, strict=True)]


def read(w, config, name, shape, utterance):
    if not (steps := [scaled(w, f"{name}.standardize", x) for x in utterance[shape.name]]):
        return zeros(config.frame_size if shape.sequence else shape.size)
    return lstm(w, f"{name}.lstm", steps)[-1] if shape.sequence else steps[0]


def project(w, config, modality, shapes, utterance):
    """None if the utterance lacks the modality."""
    if not any(utterance[shape.name] for shape in shapes):
        return None
    parts = [read(w, config, f"projections.{modality}.readers.{n}", shape, utterance) for n, shape in enumerate(shapes)]
    return linear(w, f"projections.{modality}.linear", torch.cat(parts))


def emotion_vector(w, name, u):
    for block in (f"{name}.0", f"{name}.1"):
        # Eq. 1 in full. Its W_q and W_k may be anything, since there is one key.
        w_q, w_k = torch.randn(2, len(u), len(u), dtype=torch.float64)
        (share,) = softmax([(u @ w_q) @ (u @ w_k) / math.sqrt(len(u))])
        a = layer_norm(w, f"{block}.attention_norm", u + share * linear(w, f"{block}.value", u))
        u = layer_norm(w, f"{block}.output_norm", u + linear(w, f"{block}.linear", a).relu())
    return linear(w, f"{name}.4", linear(w, f"{name}.2", u).relu())


def screen(w, config, role, fact, steps):
    """None if there is no candidate."""
    candidates = [
        linear(w, "commonsense.linear", scaled(w, "commonsense.standardize", x)) for x in steps if x is not None
    ]
    if not candidates:
        return None
    if not config.screening:
        return sum(candidates) / len(candidates)
    name = f"commonsense.{role}"
    q = linear(w, f"{name}.query", fact)
    shares = softmax([q @ linear(w, f"{name}.key", c) / math.sqrt(len(q)) for c in candidates])
    attended = sum(share * linear(w, f"{name}.value", c) for share, c in zip(shares, candidates, strict=True))
    return linear(w, f"{name}.feed_forward.2", linear(w, f"{name}.feed_forward.0", attended).relu())


def ssean(w, config, inputs, dialogue):
    def raw(m, i):
        return project(w, config, m, inputs[m], dialogue[i])

    def full(m, i):
        if (u := raw(m, i)) is None:
            return zeros(getattr(config, f"{m}_size") + config.emotion_size)
        return torch.cat([emotion_vector(w, f"emotion_vectors.{m}", u), u])

    def fact(i):
        u = raw("text", i) if config.screening else None
        return zeros(config.text_size) if u is None else u

    total = [zeros(config.hidden_size) for _ in dialogue]
    if config.scene_vector and (scene := [m for m in ("text", "video") if m in inputs]):
        steps = [torch.cat([full(m, i) for m in scene]) for i in range(len(dialogue))]
        total = both_ways(w, "scene", steps)

    if config.speaker_vector and ("audio" in inputs or "knowledge" in inputs):
        owners = [utterance["speaker"] if config.speaker_identity else "everyone" for utterance in dialogue]
        states = {owner: zeros(config.hidden_size) for owner in owners}
        for i, utterance in enumerate(dialogue):
            parts = [full("audio", i)] if "audio" in inputs else []
            if "knowledge" in inputs:
                about = screen(w, config, "speaker", fact(i), utterance["knowledge"][:4])
                parts.append(zeros(config.knowledge_size) if about is None else about)
            states[owners[i]] = gru(w, "speakers.speaker", states[owners[i]], torch.cat(parts))
            total[i] = total[i] + states[owners[i]]
            if "knowledge" in inputs and i + 1 < len(dialogue) and dialogue[i + 1]["speaker"] != utterance["speaker"]:
                about = screen(w, config, "listener", fact(i + 1), utterance["knowledge"][4:])
                if about is not None:
                    states[owners[i + 1]] = gru(w, "speakers.listener", states[owners[i + 1]], about)
    return torch.stack([linear(w, "classifier", vector) for vector in total])


def m2er(w, config, inputs, dialogue):
    modalities = [m for m in ("text", "audio", "video") if m in inputs]
    rows = {m: [project(w, config, m, inputs[m], utterance) for utterance in dialogue] for m in modalities}

    def interact(m, i):
        parts = [rows[m][i]]
        for other in (o for o in modalities if o != m):
            keys = [j for j in range(len(dialogue)) if rows[m][j] is not None and rows[other][j] is not None]
            shares = softmax([rows[m][i] @ rows[other][j] for j in keys])
            parts.append(sum(share * rows[m][j] for share, j in zip(shares, keys, strict=True)) * rows[m][i])
        return linear(w, f"interactions.{m}", torch.cat(parts)).tanh()

    logits = []
    for i in range(len(dialogue)):
        present = [m for m in modalities if rows[m][i] is not None]
        fused = {m: rows[m][i] if config.fusion == "concat" else interact(m, i) for m in present}
        if config.fusion == "attention":
            shares = softmax([linear(w, f"importances.{m}", fused[m]).tanh() for m in present])
            vector = sum((b * fused[m] for b, m in zip(shares, present, strict=True)), zeros(config.hidden_size))
        else:
            vector = torch.cat([fused.get(m, zeros(config.hidden_size)) for m in modalities])
        logits.append(linear(w, "classifier", vector))
    return torch.stack(logits)


def ensemble(w, config, inputs, dialogue):
    shapes = [shape for m in ("text", "audio", "video") for shape in inputs.get(m, ())]
    prior, pooled = w["log_prior"].exp(), []
    for utterance in dialogue:
        total = zeros(len(prior))
        for index, shape in enumerate(shapes):
            if utterance[shape.name]:
                name = f"members.{index}"
                vector = linear(
                    w, f"{name}.projection.linear", read(w, config, f"{name}.projection.readers.0", shape, utterance)
                )
                shares = torch.stack(softmax(list(linear(w, f"{name}.classifier", vector.tanh()))))
                total = total + w["trust"][index] * (shares.log() - w["log_prior"])
        pooled.append(total)
    logits = [config.prior * prior.log() + total for total in pooled]
    ratios = [torch.stack(softmax(list(prior.log() + total))) / prior for total in pooled]
    for t, utterance in enumerate(dialogue if config.moods else []):
        for same, trust in zip((True, False), w["trust"][-2:], strict=True):
            others = [s for s, u in enumerate(dialogue) if s != t and (u["speaker"] == utterance["speaker"]) == same]
            near = {s: 0.7 ** (abs(s - t) - 1) for s in others}
            excess = sum((weight * (ratios[s] - 1) for s, weight in near.items()), zeros(len(prior)))
            logits[t] = logits[t] + trust * (1 + 0.7 * excess / max(sum(near.values()), 1)).log()
    return torch.stack(logits)


def convolve(w, config, name, tokens):
    steps, pooled = [scaled(w, f"{name}.standardize", x) for x in tokens], []
    for index, width in enumerate((3, 4, 5)):
        kernel, best = w[f"{name}.filters.{index}.weight"], zeros(config.filter_size)
        for start in range(len(steps)):
            window = sum(kernel[:, :, k] @ x for k, x in enumerate(steps[start : start + width]))
            best = best.maximum((window + w[f"{name}.filters.{index}.bias"]).relu())
        pooled.append(best)
    return torch.cat(pooled)


def utterance_vector(w, config, inputs, utterance):
    vectors = []
    for m in (m for m in ("text", "audio", "video") if m in inputs):
        parts = [
            convolve(w, config, f"utterances.readers.{m}.{index}", utterance[shape.name])
            if m == "text" and shape.sequence
            else read(w, config, f"utterances.readers.{m}.{index}", shape, utterance)
            for index, shape in enumerate(inputs[m])
        ]
        vector = linear(w, f"utterances.linears.{m}", torch.cat(parts)).relu()
        vectors.append(vector if any(utterance[shape.name] for shape in inputs[m]) else zeros(config.utterance_size))
    return torch.cat(vectors)


def text_cnn(w, config, inputs, dialogue):
    return torch.stack([linear(w, "classifier", utterance_vector(w, config, inputs, u)) for u in dialogue])


def bclstm(w, config, inputs, dialogue):
    states = both_ways(w, "context", [utterance_vector(w, config, inputs, u) for u in dialogue])
    return torch.stack([linear(w, "classifier", linear(w, "dense", state).relu()) for state in states])


def attend(query, keys, size):
    return sum((a * key for a, key in zip(softmax([query @ key for key in keys]), keys, strict=True)), zeros(size))


def dialogue_rnn(w, config, inputs, dialogue):
    def emotions(name, turns):
        g, e, history, result = zeros(config.state_size), zeros(config.hidden_size), [], []
        q = {turn["speaker"]: zeros(config.state_size) for turn in turns}
        for turn in turns:
            u, s = utterance_vector(w, config, inputs, turn), turn["speaker"]
            g = gru(w, f"{name}.conversation", g, torch.cat([u, q[s]]))
            c = attend(linear(w, f"{name}.attention", u), history, config.state_size)
            q[s] = gru(w, f"{name}.party", q[s], torch.cat([u, c]))
            e = gru(w, f"{name}.emotion", e, q[s])
            history.append(g)
            result.append(e)
        return result

    pairs = zip(emotions("ahead", dialogue), emotions("behind", dialogue[::-1])[::-1], strict=True)
    return torch.stack([linear(w, "classifier", linear(w, "dense", torch.cat(pair)).relu()) for pair in pairs])
