"""The program of a Trainer's workers. Its import is hidden from the warm start's scan of it."""

if __name__ == "__main__":
    __import__("corral._train.worker", fromlist=["main"]).main()
