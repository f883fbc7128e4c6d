"""Stream movie reviews from Parquet through `HashingVectorizer` and SGD.

The reviews are stored grouped by label, so most files hold a single class. The search mixes them.
"""

from tempfile import TemporaryDirectory

import dask.dataframe as dd
from datasets import movie_reviews
from scipy.stats import loguniform
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline

from dask_halving import HalvingRandomSearchCV

reviews = movie_reviews()
held_out = reviews.sample(frac=0.1, random_state=0)

search = HalvingRandomSearchCV(
    make_pipeline(HashingVectorizer(n_features=2**18), SGDClassifier(random_state=0)),
    {
        "sgdclassifier__alpha": loguniform(1e-6, 1e-2),
        "sgdclassifier__loss": ["hinge", "log_loss"],
    },
    n_candidates=9,
    resource="partial_fit",
    cv=0.1,
    return_train_score=False,
    random_state=0,
)

with TemporaryDirectory() as folder:
    dd.from_pandas(reviews.drop(held_out.index), npartitions=16).to_parquet(folder)
    stored = dd.read_parquet(folder)
    search.fit(stored["text"], stored["label"])

print(f"Best of {search.n_candidates_[0]} candidates: {search.best_params_}")
print(f"Accuracy on held-out reviews: {search.score(held_out['text'], held_out['label']):.3f}")
