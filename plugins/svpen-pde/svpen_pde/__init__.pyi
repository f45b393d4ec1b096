from ._data.reading import read_samples as read_samples
from ._data.samples import Samples as Samples
from ._discovery.discover import discover as discover
from ._discovery.result import Discovery as Discovery
from ._equations.equation import Equation as Equation
from ._neural.networks import Cpinn as Cpinn
from ._sensor.predict import Prediction as Prediction
from ._sensor.predict import predict as predict
