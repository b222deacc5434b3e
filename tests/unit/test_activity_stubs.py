"""What workflows and activities, which do not import each other's functions, must agree on."""

from temporalio import activity

from taskloom.activities.delivery import DeliveryActivities
from taskloom.activities.reconciliation import ReconciliationActivities
from taskloom.activities.replies import ReplyActivities
from taskloom.activities.round import RoundActivities
from taskloom.activities.scheduled_run import ScheduledRunActivities
from taskloom.activities.transitions import TransitionActivities
from taskloom.activities.workflow_lifecycle import WorkflowLifecycleActivities
from taskloom.workflows import stubs


def get_signatures(*namespaces):
    """The argument types and the result type of each activity in `namespaces`, by its Temporal name."""
    members = [member for namespace in namespaces for member in vars(namespace).values()]
    definitions = filter(None, map(activity._Definition.from_callable, members))
    return {definition.name: (definition.arg_types, definition.ret_type) for definition in definitions}


def test_each_stub_has_the_signature_of_its_implementation():
    implementations = get_signatures(
        DeliveryActivities,
        ReconciliationActivities,
        RoundActivities,
        ScheduledRunActivities,
        TransitionActivities,
        ReplyActivities,
        WorkflowLifecycleActivities,
    )
    assert implementations
    assert get_signatures(stubs) == implementations
