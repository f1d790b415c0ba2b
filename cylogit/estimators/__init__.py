"""The classifiers, and the base that lets them predict, save and work with scikit-learn."""
