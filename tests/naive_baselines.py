"""Reference implementations of the embedding methods: dense, in fp64, and recomputed for every image.

`images` has shape [images, views, dimension], and `texts` has shape [classes, dimension].
"""

import math
from collections import Counter, defaultdict

import torch
from torch.nn.functional import normalize

LOGIT_SCALE = 100


def compute_entropy(probabilities):
    return -torch.xlogy(probabilities, probabilities).sum(-1)


def sort_by_entropy(views, texts):
    return sorted(views, key=lambda view: compute_entropy((LOGIT_SCALE * texts @ view).softmax(0)))


def select_confident_views(views, texts, fraction=0.1):
    return torch.stack(sort_by_entropy(views, texts)[: max(1, math.floor(fraction * len(views)))])


def predict_zero(images, texts):
    for views in images:
        predictions = [int((texts @ view).argmax()) for view in sort_by_entropy(views, texts)]
        voter_count = max(1, math.floor(0.3 * len(views)))
        votes = Counter(predictions[:voter_count])
        tied_classes = [label for label in votes if votes[label] == max(votes.values())]
        if len(tied_classes) > 1:
            fallback_class = max(
                tied_classes, key=lambda label: texts[label] @ sort_by_entropy(views, texts)[voter_count]
            )
            votes[next((label for label in predictions[voter_count:] if label in tied_classes), fallback_class)] += 1
        yield torch.tensor([votes[class_index] for class_index in range(len(texts))]).double().log()


def predict_mta(images, texts, agreement=4, temperature=0.2):
    for views in images:
        distances = (views[:, None] - views).square().sum(2).sort().values
        squared_bandwidths = distances[:, 1 : 1 + math.floor(0.3 * (len(views) - 1))].mean(1) / 2
        probabilities = (LOGIT_SCALE * views @ texts.T).softmax(1)
        affinity = probabilities @ probabilities.T

        def compute_kernel(mode, views=views, squared_bandwidths=squared_bandwidths):
            return (-(views - mode).square().sum(1) / (2 * squared_bandwidths)).exp()

        mode, inlierness = views[0], torch.ones(len(views)).double() / len(views)
        for _ in range(5):
            for _ in range(5):
                inlierness = ((compute_kernel(mode) + agreement * affinity @ inlierness) / temperature).softmax(0)
            for _ in range(5):
                mode = normalize((inlierness * compute_kernel(mode)) @ views, dim=0)
        yield LOGIT_SCALE * texts @ mode


def predict_tps(images, texts, lr=0.005):
    for views in images:
        shift = torch.zeros_like(texts, requires_grad=True)
        optimizer = torch.optim.AdamW([shift], lr)
        compute_entropy(
            (LOGIT_SCALE * select_confident_views(views, texts) @ normalize(texts + shift).T).softmax(1).mean(0)
        ).backward()
        optimizer.step()
        yield LOGIT_SCALE * normalize(texts + shift.detach()) @ views[0]


def aggregate_views(images, texts):
    for views in images:
        selected_views = select_confident_views(views, texts)
        logits = LOGIT_SCALE * selected_views @ texts.T
        yield selected_views.mean(0), logits.mean(0), logits.softmax(1).mean(0)


def insert_entry(cache, embedding, probabilities, capacity):
    """Insert the image, evict the highest entropy beyond `capacity`, and return whether the image is cached."""
    cache.append(entry := (embedding, probabilities))
    cache[:] = sorted(cache, key=lambda cached_entry: compute_entropy(cached_entry[1]))[:capacity]
    return any(cached_entry is entry for cached_entry in cache)


def predict_tda(images, texts, alpha=2, beta=5, capacity=3, negative_alpha=0.117, negative_beta=1, negative_capacity=2):
    positive_caches, negative_caches = defaultdict(list), defaultdict(list)
    for embedding, logits, probabilities in aggregate_views(images, texts):
        pseudo_label = int(logits.argmax())
        insert_entry(positive_caches[pseudo_label], embedding, probabilities, capacity)
        if 0.2 < compute_entropy(probabilities) / math.log2(len(texts)) < 0.5:
            insert_entry(negative_caches[pseudo_label], embedding, probabilities, negative_capacity)
        for class_index, cache in positive_caches.items():
            logits[class_index] += alpha * sum(
                (-beta * (1 - embedding @ cached_embedding)).exp() for cached_embedding, _ in cache
            )
        for cache in negative_caches.values():
            for cached_embedding, cached_probabilities in cache:
                logits -= (
                    negative_alpha
                    * (-negative_beta * (1 - embedding @ cached_embedding)).exp()
                    * (cached_probabilities > 0.03)
                )
        yield logits


def predict_onzeta(images, texts, alpha=1, beta=0.8, temperature=0.04, proxy_lr=0.5, balance_lr=20):
    proxies, dual_variables = texts, torch.zeros(len(texts)).double()
    for step, (embedding,) in enumerate(images, 1):
        text_labels = normalize((LOGIT_SCALE * texts @ embedding).softmax(0) * dual_variables.exp(), p=1, dim=0)
        dual_variables = (dual_variables - balance_lr / math.sqrt(step) * (text_labels - alpha / len(texts))).clamp(
            min=0
        )
        vision_labels = (proxies @ embedding / temperature).softmax(0)
        vision_weight = beta * math.sqrt(step / len(images))
        yield (vision_weight * vision_labels + (1 - vision_weight) * text_labels).log()
        proxies = normalize(
            proxies - proxy_lr * (vision_labels - text_labels).outer(embedding) / (temperature * math.sqrt(step))
        )


def keep_top_k(matrix, count):
    """Zero all but the `count` largest entries of each row. Ties favour the lower index."""
    columns = matrix.argsort(dim=1, descending=True, stable=True)[:, :count]
    return torch.zeros_like(matrix).scatter(1, columns, matrix.gather(1, columns))


def predict_ecalp(images, texts, image_links=8, text_links=3, power=10, steps=3):
    class_count, embeddings = len(texts), images[:, 0]
    lower_similarities = (embeddings @ normalize(texts.var(0) * embeddings).T).tril()
    similarities, carried_labels = lower_similarities + lower_similarities.tril(-1).T, torch.zeros(0, class_count)
    for i in range(len(images)):
        nodes = [*range(i + 1), i]
        weights = torch.zeros(class_count + len(nodes), class_count + len(nodes)).double()
        weights[class_count:, class_count:] = keep_top_k(similarities[nodes][:, nodes], image_links)
        weights[class_count:, :class_count] = keep_top_k(embeddings[nodes] @ texts.T, text_links)
        weights = weights**power + weights.T**power
        scale = (1 / (weights.sum(1).sqrt() + 1e-6)).diag()
        labels = torch.cat([torch.eye(class_count), carried_labels, torch.zeros(2, class_count)]).double()
        for _ in range(steps):
            labels[class_count:] = (scale @ weights @ scale @ labels)[class_count:]
        yield 1e4 * labels[-1]
        carried_labels = keep_top_k(labels[class_count:-1], 1) / 5


def predict_stata(images, texts, batch_size=128, anchor=1, neighbours=3, smoothing=1, rounds=10):
    for batch in images[:, 0].split(batch_size):
        prior = assignments = (LOGIT_SCALE * batch @ texts.T).softmax(1)
        cosines = (batch @ batch.T).fill_diagonal_(-2)
        links = keep_top_k(cosines, min(neighbours, len(batch) - 1))
        graph = smoothing * (links + links.T) / (2 * max(1, neighbours))
        text_variance = (prior[..., None] * (batch[:, None] - texts) ** 2).sum((0, 1)) / len(batch)
        means, variances = texts, text_variance
        for _ in range(rounds + 1):
            likelihoods = -((batch[:, None] - means) ** 2 / variances + variances.log()).sum(2) / 2
            for _ in range(5):
                assignments = (prior.log() + likelihoods / 50 + graph @ assignments).softmax(1)
            counts = assignments.argmax(1).bincount(minlength=len(texts)).double()[:, None]
            data_weights, image_weights = counts / (counts + anchor), assignments / assignments.sum(0)
            means = normalize(data_weights * normalize(image_weights.T @ batch) + (1 - data_weights) * texts)
            sample_variances = (image_weights[..., None] * (batch[:, None] - means) ** 2).sum(0)
            variances = data_weights * sample_variances + (1 - data_weights) * (text_variance + (texts - means) ** 2)
        yield from assignments.log()


def predict_adapt(images, texts, capacity=16, alpha=0.9, scale=20):
    caches, means, identity = defaultdict(list), texts.clone(), torch.eye(texts.shape[1]).double()
    for embedding, logits, probabilities in aggregate_views(images, texts):
        pseudo_label = int(logits.argmax())
        if insert_entry(caches[pseudo_label], embedding, probabilities, capacity):
            entries = [*caches[pseudo_label], (embedding, probabilities)]
            centre = sum(
                cached_embedding * cached_probabilities[pseudo_label]
                for cached_embedding, cached_probabilities in entries
            ) / sum(cached_probabilities[pseudo_label] for _, cached_probabilities in entries)
            means[pseudo_label] = alpha * centre + (1 - alpha) * texts[pseudo_label]
        residuals = torch.stack(
            [
                cached_embedding - means[class_index]
                for class_index, cache in caches.items()
                for cached_embedding, _ in cache
            ]
        )
        entry_count = len(residuals)
        covariance = residuals.T.cov() if entry_count > 1 else identity
        precision = len(identity) * ((entry_count - 1) * covariance + covariance.trace() * identity).inverse()
        scores = (means @ precision @ embedding - (means @ precision @ means.T).diag() / 2).log_softmax(0)
        for class_index, cache in caches.items():
            scores[class_index] += (
                scale
                * sum(
                    embedding @ cached_embedding * cached_probabilities[class_index]
                    for cached_embedding, cached_probabilities in cache
                )
                / (2 * entry_count)
            )
        yield logits * ((scores - scores.max()) / scale).exp()
