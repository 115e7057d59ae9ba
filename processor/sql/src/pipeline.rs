//! Makes the operators that run a stored plan.

use logmill_catalog::Program;
use logmill_runtime::Pipeline;
use logmill_types::Result;

use crate::flow::Flow;
use crate::paced::Paced;
use crate::plan::Plan;

pub(crate) fn of_plan(plan: &Plan) -> Result<Box<dyn Pipeline>> {
    Ok(Box::new(Flow::new(plan.clone())?))
}

pub(crate) fn of_program(program: &Program) -> Result<Box<dyn Pipeline>> {
    let pipeline = of_plan(&Plan::decode(&program.plan)?)?;
    Ok(if program.requirements.modules.is_empty() { pipeline } else { Box::new(Paced::new(pipeline)) })
}
