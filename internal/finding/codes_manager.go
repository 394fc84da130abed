package finding

// ManagerAPIUnreachable means that the manager has withdrawn its APIs, because the API server cannot reach them.
const ManagerAPIUnreachable Code = "ManagerAPIUnreachable"
