"""Training without communication."""

from fedgenbench.federated.aggregators.aggregator import served_weights, with_moving_average
from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import NO_PENALTY, ClientMetrics, QuadraticPenalty


class Local(Strategy):
    """Each client trains a model of its own. The first weights follow from the public seed."""

    one_cohort = True
    trains_alone = True
    personalised: bool | None = True

    def initial_state(self, federation: Federation) -> Tree:
        self._start(federation)
        return {}

    def _start(self, federation: Federation) -> Weights:
        weights = self.trainer.factory.initial_weights(federation.rng)
        federation.run(lambda client, _: client.state.update(weights=weights))
        return weights

    def round(self, state: Tree, federation: Federation) -> Tree:
        metrics: dict[int, ClientMetrics] = {}
        federation.run(lambda client, _: metrics.update({client.index: self._train(client)}))
        self.log_metrics(
            federation, [federation.clients().map(lambda c: (c.index, metrics[c.index]))]
        )
        return state

    def _train(self, client: Client) -> ClientMetrics:
        state, trainer = client.state, self.trainer
        # Taking them out frees the old arrays as soon as there are new ones.
        start = state.pop("weights"), state.pop(SCRATCH, None) or trainer.fresh_optimizer()
        update = trainer.update(*start, trainer.batches(client), self.penalty(client))
        if not update.metrics.finite:  # The round ends in `log_metrics`, which says where.
            return update.metrics
        state |= {"weights": update.weights, SCRATCH: update.optimizer}
        state |= with_moving_average(state, self.ema_decay)
        return update.metrics

    def penalty(self, client: Client) -> QuadraticPenalty:
        return NO_PENALTY

    def weights(self, published: Tree, client: Client) -> Weights:
        return served_weights(client.state)
