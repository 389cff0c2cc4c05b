from edge_agent.commands import main

main()
