"""An NNI trial. Only its import of nni has changed."""

import argparse

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from corral import search as nni

parser = argparse.ArgumentParser()
parser.add_argument("--cost", type=float, default=1.0)
parser.add_argument("--gamma", type=float, default=0.001)
parser.add_argument("--kernel", default="rbf")
args = nni.merge_parameter(parser.parse_args(), nni.get_next_parameter())

model = SVC(C=args.cost, gamma=args.gamma, kernel=args.kernel)
nni.report_final_result(cross_val_score(model, *load_digits(return_X_y=True), cv=3).mean())
