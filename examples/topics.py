"""Find topics in sparse TF-IDF vectors. The documents are synthetic bags of words."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from distcluster import KMeans

COMMON = ["the", "a", "of", "and", "new", "long", "good", "first", "day", "people"]
TOPICS = [
    ["orbit", "planet", "telescope", "comet", "galaxy", "eclipse", "star", "light"],
    ["flour", "butter", "oven", "dough", "simmer", "garlic", "light", "season"],
    ["goal", "striker", "referee", "league", "penalty", "keeper", "season", "star"],
]
rng = np.random.default_rng(0)
documents = [
    " ".join(rng.choice(COMMON + TOPICS[i % 3], rng.integers(20, 80))) for i in range(3000)
]

vectorizer = TfidfVectorizer()
model = KMeans(3, metric="cosine", random_state=0).fit(vectorizer.fit_transform(documents))

print(f"{len(documents):,} synthetic documents")
for j, center in enumerate(model.cluster_centers_):
    words = vectorizer.get_feature_names_out()[np.argsort(-center)[:5]]
    print(f"  topic {j}, {np.sum(model.labels_ == j):,} documents: {', '.join(words)}")

(topic,) = model.predict(vectorizer.transform(["A comet passed the planet"]))
print(f"'A comet passed the planet' belongs to topic {topic}")
