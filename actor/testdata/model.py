class Model:
    def __init__(self, factor):
        self.factor = factor

    def sum_rows(self, matrix):
        matrix.__imul__(self.factor)
        return matrix.sum(axis=1)

    def echo(self, value):
        return value

    def add_to(self, counter):
        return counter.add(self.factor)

    def a_set(self):
        return {1}
